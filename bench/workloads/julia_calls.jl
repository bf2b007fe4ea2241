# Prints lines of nanoseconds per call: a query, a span, and what `track` adds to an array's life.
using MemTally

const CALLS = 100_000
const kept = [track(zeros(1 + at % 500)) for at in 1:10_000]

function nanoseconds(call::F; collect::Bool=false)::Float64 where {F}
    GC.gc()
    seconds = @elapsed begin
        for _ in 1:CALLS
            Base.donotdelete(call())
        end
        collect && GC.gc(false)
    end
    return seconds / CALLS * 1e9
end

function sample()::NTuple{3,Float64}
    tracked = nanoseconds(() -> track(zeros(8)); collect=true)
    return (
        nanoseconds(get_memory_allocated),
        nanoseconds(() -> span(() -> nothing, "step")),
        tracked - nanoseconds(() -> zeros(8); collect=true),
    )
end

sample()
for _ in 1:9
    println(join(sample(), " "))
end
