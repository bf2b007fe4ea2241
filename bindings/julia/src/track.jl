# Telling libmemtally about arrays.

const PLAIN_NUMBER = Union{Bool,Base.BitInteger,Base.IEEEFloat}

# NumPy's spelling where there is one, and otherwise Julia's.
dtype_name(T::Type)::String = string(T)
function dtype_name(T::Type{<:Number})::String
    T isa DataType || return string(T)
    T <: PLAIN_NUMBER || nameof(T) === :BFloat16 || return string(T)
    return lowercase(string(nameof(T)))
end
dtype_name(::Type{ComplexF32})::String = "complex64"
dtype_name(::Type{ComplexF64})::String = "complex128"

function add_row(
    ledger::Cint, key::UInt64, bytes::Integer, ::Type{T}, shape::Dims, origin::Union{Origin,Nothing}
)::Cint where {T}
    dtype = dtype_name(T)
    # The extra element gives a scalar's shape an address.
    dimensions = Int64[shape..., 0]
    frames = Frame[]
    GC.@preserve dtype dimensions origin frames begin
        isnothing(origin) ||
            push!(frames, Frame(pointer(origin.file), pointer(origin.func), origin.line))
        description = Description(
            sizeof(Description),
            pointer(dtype),
            pointer(dimensions),
            length(shape),
            C_NULL,
            isempty(frames) ? C_NULL : pointer(frames),
            length(frames),
            C_NULL,
        )
        return @ccall libmemtally.memtally_track(
            ledger::Cint, key::UInt64, bytes::UInt64, description::Ref{Description}
        )::Cint
    end
end

function remove_row(ledger::Cint, key::UInt64)::Nothing
    @ccall libmemtally.memtally_untrack(ledger::Cint, key::UInt64)::Cint
    return nothing
end

function has_row(ledger::Cint, key::UInt64)::Bool
    result = @ccall libmemtally.memtally_describe(
        ledger::Cint, key::UInt64, NO_DESCRIPTION::Ref{Description}
    )::Cint
    return result != ERROR_NOT_TRACKED
end

const Owner = Union{Array,Memory,BitArray}

storage_of(array::Memory)::Memory = array
storage_of(array::Array)::Memory = array.ref.mem
storage_of(array::BitArray)::Memory = storage_of(array.chunks)

owner_of(array::Owner)::Owner = array
function owner_of(array::AbstractArray)::AbstractArray
    parent(array) === array || return owner_of(parent(array))
    message = "cannot find the memory behind a $(typeof(array)); track the arrays that it holds"
    throw(ArgumentError(message))
end

function track_owner(array::A, origin::Union{Origin,Nothing})::Nothing where {A<:Owner}
    storage = storage_of(array)
    ledger = ledger_of("cpu")
    if ledger == ERROR_NOT_STARTED
        start()
        return track_owner(array, origin)
    end
    address = UInt64(UInt(storage.ptr))
    # A vector that outlives its storage has grown into another, which takes over.
    successor = array isa Union{Vector,BitVector} ? WeakRef(array) : nothing
    if sizeof(storage) == 0
        # Empty vectors share a storage that never dies, so look again after each collection.
        isnothing(successor) || finalizer(Ref(0)) do _
            grown = successor.value
            grown isa A && track_owner(grown, origin)
        end
        return nothing
    end
    has_row(checked(ledger), address) && return nothing
    checked(add_row(ledger, address, sizeof(storage), eltype(array), size(array), origin))
    finalizer(storage) do dead
        remove_row(ledger, address)
        grown = isnothing(successor) ? nothing : successor.value
        grown isa A && storage_of(grown) !== dead && track_owner(grown, origin)
    end
    return nothing
end

"""
    track(array) -> array

Count the memory behind `array` on the device `cpu`, until the garbage collector frees it. Views and
reshapes of one array share the row of the first to be tracked. This starts recording if need be.
"""
@inline function track(array::A)::A where {A<:AbstractArray}
    track_owner(owner_of(array), inlined_caller_origin())
    return array
end

function report_pool(
    ledger::Cint, in_use::Integer, reserved::Integer, limit::Integer, largest_free::Integer
)::Nothing
    words = Int64[5 * sizeof(Int64), in_use, reserved, limit, largest_free]
    @ccall libmemtally.memtally_report_pool(ledger::Cint, words::Ptr{Int64})::Cint
    return nothing
end
