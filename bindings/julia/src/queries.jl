# Asking libmemtally. A `device` of `nothing` means every device but "host".

const Device = Union{AbstractString,Nothing}

const STATISTICS = (
    "bytes_in_use",
    "peak_bytes_in_use",
    "num_allocs",
    "largest_alloc_size",
    "bytes_limit",
    "largest_free_block_bytes",
    "pool_bytes",
    "peak_pool_bytes",
    "live_count",
    "pool_bytes_in_use",
)

"One live array. What is not known is `nothing`."
struct TrackedArray
    bytes::Int
    dtype::Union{String,Nothing}
    shape::Union{Dims,Nothing}
    device::String
    file::Union{String,Nothing}
    line::Union{Int,Nothing}
end

text_of(text::Cstring)::Union{String,Nothing} = text == C_NULL ? nothing : unsafe_string(text)

function TrackedArray(row::ListedArray)
    shape = row.shape == C_NULL ? nothing : Tuple(unsafe_wrap(Array, row.shape, row.rank))
    line = row.line == 0 ? nothing : row.line
    return TrackedArray(
        row.bytes, text_of(row.dtype), shape, text_of(row.device), text_of(row.file), line
    )
end

device_argument(device::Device)::Union{String,Ptr{Cvoid}} =
    isnothing(device) ? C_NULL : String(device)

"Bytes in live arrays on one device, or on every device but `host`."
function get_memory_allocated(device::Device=nothing)::Int
    name = device_argument(device)
    return checked(@ccall libmemtally.memtally_live_bytes(name::Cstring)::Int64)
end

"`get_memory_allocated` divided by 2^30."
get_memory_allocated_gb(device::Device=nothing)::Float64 = get_memory_allocated(device) / 2^30

"Statistics under PJRT's names. Those that are not known are left out."
function memory_stats(device::Device=nothing)::Dict{String,Int}
    name = device_argument(device)
    words = zeros(Int64, 1 + length(STATISTICS))
    words[1] = sizeof(words)
    checked(@ccall libmemtally.memtally_memory_stats(name::Cstring, words::Ptr{Int64})::Cint)
    return Dict(key => word for (key, word) in zip(STATISTICS, words[2:end]) if word != UNKNOWN)
end

function with_largest(use::F, k::Integer, device::Device) where {F}
    k >= 0 || throw(ArgumentError("k must not be negative"))
    name = device_argument(device)
    list = Ref{Ptr{Cvoid}}()
    checked(
        @ccall libmemtally.memtally_largest(name::Cstring, k::Csize_t, list::Ref{Ptr{Cvoid}})::Cint
    )
    try
        return use(list[])
    finally
        @ccall libmemtally.memtally_list_free(list[]::Ptr{Cvoid})::Cvoid
    end
end

"The `k` largest live arrays, largest first."
function largest_arrays(k::Integer=5; device::Device=nothing)::Vector{TrackedArray}
    return with_largest(k, device) do list
        arrays = TrackedArray[]
        while true
            row = @ccall libmemtally.memtally_list_get(
                list::Ptr{Cvoid}, length(arrays)::Csize_t
            )::Ptr{ListedArray}
            row == C_NULL && return arrays
            push!(arrays, TrackedArray(unsafe_load(row)))
        end
    end
end

"""
    print_largest_arrays([io], k=5; device=nothing)

Print the `k` largest live arrays, with each one's size, type, shape, device and line.
"""
function print_largest_arrays(
    io::IO, count::Integer=5; k::Integer=count, device::Device=nothing
)::Nothing
    table = with_largest(k, device) do list
        text_of(@ccall libmemtally.memtally_list_text(list::Ptr{Cvoid})::Cstring)
    end
    return print(io, table)
end

function print_largest_arrays(count::Integer=5; k::Integer=count, device::Device=nothing)::Nothing
    return print_largest_arrays(stdout, k; device)
end

"Bytes until the tightest limit, or `nothing` if that is not known. It needs no `start`."
function remaining_memory()::Union{Int,Nothing}
    bytes = @ccall libmemtally.memtally_remaining_memory(C_NULL::Ptr{Cvoid})::Int64
    return bytes == UNKNOWN ? nothing : checked(bytes)
end

mutable struct Limit
    struct_size::Csize_t
    remaining_bytes::Int64
    limit_bytes::Int64
    kind::NTuple{16,UInt8}
    where::NTuple{256,UInt8}
    Limit() = new(sizeof(Limit))
end

text_of(field::NTuple{N,UInt8}) where {N} = String(collect(Iterators.takewhile(!iszero, field)))

"The limit that binds: `remaining_bytes`, `limit_bytes`, `kind` and `where`. Or `nothing`."
function memory_limit()::Union{NamedTuple,Nothing}
    limit = Limit()
    bytes = @ccall libmemtally.memtally_remaining_memory(limit::Ref{Limit})::Int64
    bytes == UNKNOWN && return nothing
    kind, where = text_of(limit.kind), text_of(limit.where)
    return (; remaining_bytes=checked(bytes), limit.limit_bytes, kind, where)
end

"Sentences that say what is not being counted. With none, the figures are complete."
function gaps()::Vector{String}
    sentences = String[]
    buffer = Vector{UInt8}(undef, 1024)
    while true
        size = @ccall libmemtally.memtally_gap(
            length(sentences)::Csize_t, buffer::Ptr{UInt8}, length(buffer)::Csize_t
        )::Cint
        checked(size) == 0 && return sentences
        push!(sentences, String(buffer[1:size]))
    end
end
