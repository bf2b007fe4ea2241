# Finding libmemtally, and the types of memtally.h.

const UNKNOWN = -1
const ERROR_NOT_STARTED = -2
const ERROR_NOT_TRACKED = -4
const ERROR_FILE = -8
const KIND_ARRAY = 0

struct Frame
    file::Ptr{UInt8}
    func::Ptr{UInt8}
    line::UInt32
end

struct Description
    struct_size::Csize_t
    dtype::Ptr{UInt8}
    shape::Ptr{Int64}
    rank::Csize_t
    label::Ptr{UInt8}
    frames::Ptr{Frame}
    frame_count::Csize_t
    mod::Ptr{UInt8}
end

const NO_DESCRIPTION =
    Description(sizeof(Description), C_NULL, C_NULL, 0, C_NULL, C_NULL, 0, C_NULL)

struct ListedArray
    bytes::UInt64
    address::UInt64
    device::Cstring
    dtype::Cstring
    shape::Ptr{Int64}
    rank::Csize_t
    label::Cstring
    mod::Cstring
    file::Cstring
    line::UInt32
end

"An error from libmemtally, with its `memtally_error` code."
struct MemTallyError <: Exception
    code::Cint
end

function Base.showerror(io::IO, error::MemTallyError)::Nothing
    text = @ccall libmemtally.memtally_error_text(error.code::Cint)::Cstring
    hint = error.code == ERROR_NOT_STARTED ? "; call start(), or use `memtally run`" : ""
    return print(io, "MemTallyError: ", unsafe_string(text), hint)
end

function checked(result::T)::T where {T<:Integer}
    return result < 0 ? throw(MemTallyError(result)) : result
end

libmemtally::String = ""

# Julia's default, RTLD_DEEPBIND, would bind the capture library to its own hooks, unprepared.
open_library(path::String)::Union{Ptr{Cvoid},Nothing} =
    Libdl.dlopen(path, Libdl.RTLD_LAZY; throw_error=false)

function library_paths()::Vector{String}
    haskey(ENV, "MEMTALLY_LIBRARY") && return [ENV["MEMTALLY_LIBRARY"]]
    folders = [joinpath(@__DIR__, "..", "..", "..", "build", "lib")]
    program = Sys.which("memtally")
    isnothing(program) || push!(folders, joinpath(dirname(realpath(program)), "..", "lib"))
    # The Python wheel has only the capture library, which contains the other.
    names = ["libmemtally.so", "libmemtally-capture.so"]
    return [[normpath(folder, name) for folder in folders for name in names]; "libmemtally.so"]
end

function __init__()::Nothing
    paths = library_paths()
    found = findfirst(!isnothing ∘ open_library, paths)
    isnothing(found) && error(
        "libmemtally was not found at $(join(paths, ", ", " or ")). Build or install memtally, " *
        "or set MEMTALLY_LIBRARY to the path of libmemtally.so.",
    )
    global libmemtally = paths[found]
    skip_frames_of(@__MODULE__)
    isempty(get(ENV, "MEMTALLY_RUN", "")) || Base.generating_output() || start()
    return nothing
end

# Set by an extension that had an array to track before recording started.
const missed_arrays = Threads.Atomic{Bool}(false)

function report_gap(sentence::String)::Nothing
    @ccall libmemtally.memtally_report_gap(sentence::Cstring)::Cint
    return nothing
end

"""
    start()

Start recording. Under `memtally run` recording has already started, and this does nothing more.
"""
function start()::Nothing
    result = @ccall libmemtally.memtally_start(C_NULL::Ptr{Cvoid})::Cint
    # With no file, everything still works in memory, and `gaps` gives the cause.
    result == ERROR_FILE || checked(result)
    foreach(checked ∘ ledger_of, ("cpu", "host"))
    missed_arrays[] && report_gap("Reactant arrays made before MemTally.start() are not counted.")
    return nothing
end

function ledger_of(device::String)::Cint
    return @ccall libmemtally.memtally_ledger(device::Cstring, KIND_ARRAY::Cint)::Cint
end
