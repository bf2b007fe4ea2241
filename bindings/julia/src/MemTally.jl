"Memory accounting that survives a kill: a thin binding of libmemtally."
module MemTally

using Libdl: Libdl

export get_memory_allocated,
    get_memory_allocated_gb,
    largest_arrays,
    memory_limit,
    memory_stats,
    print_largest_arrays,
    remaining_memory,
    span,
    start,
    track
public MemTallyError, Span, TrackedArray, gaps

include("library.jl")
include("origin.jl")
include("track.jl")
include("queries.jl")
include("spans.jl")

end
