using MemTally
using Test

const MIB = 1 << 20

# Arrays live in here, so that no stack slot of a test keeps one alive.
const held = Dict{Symbol,Any}()
@noinline hold(@nospecialize(make), name) = (held[name] = make(); nothing)
@noinline drop(names...) = (foreach(name -> delete!(held, name), names); GC.gc(); nothing)
rows(k=100) = [(a.bytes, a.dtype, a.shape, a.device) for a in largest_arrays(k)]

@testset "before start" begin
    @test_throws MemTally.MemTallyError get_memory_allocated()
    @test remaining_memory() > 0
    limit = memory_limit()
    @test 0 < limit.remaining_bytes < limit.limit_bytes && isfile(limit.where)
    @test limit.kind in ("machine", "cgroup_v1", "cgroup_v2")
    start()
    @test get_memory_allocated() == get_memory_allocated("cpu") == get_memory_allocated("host") == 0
end

@testset "two arrays, then one" begin
    hold(() -> track(zeros(2, 100)), :a)
    @test get_memory_allocated() == 1600
    hold(() -> track(zeros(Float32, 2, 100)), :b)
    line = @__LINE__() - 1
    @test get_memory_allocated() == 2400
    drop(:a)
    @test get_memory_allocated() == 800
    @test get_memory_allocated_gb() == 800 / 2^30
    @test largest_arrays() ==
        [MemTally.TrackedArray(800, "float32", (2, 100), "cpu", @__FILE__, line)]
    table = sprint(print_largest_arrays, 5)
    @test all(occursin(table), ["800 B", "float32", "[2, 100]", "cpu", "runtests.jl:$line"])
    stats = memory_stats("cpu")
    @test (stats["bytes_in_use"], stats["peak_bytes_in_use"], stats["num_allocs"]) == (800, 2400, 2)
    @test !haskey(stats, "bytes_limit")
    drop(:b)
end

@testset "views share a row, which lasts as long as any of them" begin
    hold(() -> track(zeros(Float32, 1024, 1024)), :a)
    hold(() -> track(view(held[:a], 1:2, :)), :view)
    hold(() -> track(transpose(held[:a])), :transposed)
    hold(() -> track(reshape(held[:a], :)), :flat)
    @test rows() == [(4MIB, "float32", (1024, 1024), "cpu")]
    @test memory_stats("cpu")["num_allocs"] == 3
    drop(:a, :view, :transposed)
    @test get_memory_allocated() == 4MIB
    drop(:flat)
    @test get_memory_allocated() == 0
end

@testset "a vector's row follows it as it grows from $count" for count in (8, 0)
    hold(() -> track(zeros(count)), :a)
    line = @__LINE__() - 1
    drop()
    hold(() -> sizeof(append!(held[:a], zeros(MIB)).ref.mem), :capacity)
    drop()
    (row,) = largest_arrays()
    @test (row.bytes, row.shape, row.line) == (held[:capacity], (MIB + count,), line)
    drop(:a)
    @test get_memory_allocated() == 0
end

@testset "lines, however `track` is called" begin
    direct(array) = track(array)
    dynamic(array) = Base.invokelatest(track, array)
    @noinline mapped(array) = map(track, [array, array])
    for (offset, call) in enumerate((direct, dynamic, mapped))
        hold(() -> call(zeros(3, 3)), :a)
        @test only(largest_arrays()).line == @__LINE__() - 6 + offset
        drop(:a)
    end
end

@testset "element types" begin
    hold(:all) do
        map(track, Any[zeros(ComplexF32, 40), fill("a", 30), trues(640), fill(0x01), Int[]])
    end
    @test rows() == [
        (320, "complex64", (40,), "cpu"),
        (240, "String", (30,), "cpu"),
        (80, "bool", (640,), "cpu"),
        (1, "uint8", (), "cpu"),
    ]
    @test length(largest_arrays(2)) == 2
    drop(:all)
end

@testset "threads" begin
    kept = Vector{Any}(nothing, 40)
    Threads.@threads for at in 1:40
        foreach(_ -> kept[at] = track(zeros(8)), 1:50)
    end
    drop()
    @test get_memory_allocated() == 40 * 64
    # An idle thread keeps its last task, and so `kept`, alive.
    fill!(kept, nothing)
    drop()
    @test get_memory_allocated() == 0
end

@testset "spans" begin
    result = span("outer") do
        hold(() -> track(zeros(UInt8, MIB)), :a)
        inner = span(() -> hold(() -> track(zeros(UInt8, 100)), :b), "inner")
        drop(:a)
        inner.net_bytes
    end
    @test (result.value, result.peak_bytes, result.net_bytes) == (100, MIB + 100, 100)
    @test_throws DomainError span(() -> sqrt(-1), "failing")
    drop(:b)
end

@testset "bad input" begin
    @test_throws ArgumentError track(1:10)
    @test_throws ArgumentError largest_arrays(-1)
    @test_throws MemTally.MemTallyError get_memory_allocated("no such device")
    @test MemTally.gaps() == []
end

using Reactant
using Reactant.XLA.PJRT: Device, natives

@testset "Reactant" begin
    hold(() -> Reactant.to_rarray(zeros(2, 100)), :a)
    line = @__LINE__() - 1
    @test rows() == [(1600, "float64", (2, 100), "cpu")]
    @test only(largest_arrays()).line == line
    hold(() -> track(Reactant.to_rarray(zeros(Float32, 2, 100))), :b)
    @test get_memory_allocated() == 2400
    drop(:a)
    @test get_memory_allocated() == 800
    @test [native.is_freed for native in natives] == [true, false]

    hold(() -> (Reactant.mark_donated!(held[:b]); held[:b].donated), :donated)
    @test held[:donated]
    @test get_memory_allocated() == 0

    devices = (Device("cpu", 1), Device("CUDA", 0))
    hold(() -> Reactant.to_rarray(zeros(Int32, 3); devices), :c)
    @test sort(rows()) == [(12, "int32", (3,), "cpu:1"), (12, "int32", (3,), "cuda:0")]
    stats = memory_stats("cuda:0")
    @test (stats["pool_bytes"], stats["pool_bytes_in_use"]) == (MIB, 4096)
    @test !any(key -> haskey(stats, key), ["bytes_limit", "largest_free_block_bytes"])
    drop(:b, :c)
    @test all(native.is_freed for native in natives)
    @test MemTally.gaps() == []

    Reactant.XLA.IFRT.Array(Ptr{Cvoid}(8))
    @test occursin("IFRT", only(MemTally.gaps()))
end
