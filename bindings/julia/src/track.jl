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
    ledger::Cint, key::UInt64, bytes::Integer, T::Type, shape::Dims
)::Cint
    dtype = dtype_name(T)
    # The extra element gives a scalar's shape an address.
    dimensions = Int64[shape..., 0]
    origin = caller_origin()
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

function track_storage(storage::Memory, T::Type, shape::Dims)::Nothing
    isempty(storage) && return nothing
    ledger_of("cpu") == ERROR_NOT_STARTED && start()
    ledger = checked(ledger_of("cpu"))
    address = UInt64(UInt(storage.ptr))
    checked(add_row(ledger, address, sizeof(storage), T, shape))
    finalizer(_ -> remove_row(ledger, address), storage)
    return nothing
end

"""
    track(array) -> array

Count the memory behind `array` on the device `cpu`, until the garbage collector frees it. Views and
reshapes of one array share a row. This starts recording if need be.
"""
function track(array::A)::A where {A<:AbstractArray}
    if parent(array) === array
        throw(ArgumentError("cannot find the memory behind a $A; track the arrays that it holds"))
    end
    track(parent(array))
    return array
end

function track(array::A)::A where {A<:Array}
    track_storage(array.ref.mem, eltype(array), size(array))
    return array
end

function track(array::A)::A where {A<:Memory}
    track_storage(array, eltype(array), size(array))
    return array
end

function track(array::A)::A where {A<:BitArray}
    track_storage(array.chunks.ref.mem, Bool, size(array))
    return array
end

function report_pool(
    ledger::Cint, in_use::Integer, reserved::Integer, limit::Integer, largest_free::Integer
)::Nothing
    words = Int64[5 * sizeof(Int64), in_use, reserved, limit, largest_free]
    @ccall libmemtally.memtally_report_pool(ledger::Cint, words::Ptr{Int64})::Cint
    return nothing
end
