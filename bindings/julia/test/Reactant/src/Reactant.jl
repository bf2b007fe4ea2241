"""
A stand-in for Reactant.jl 0.2.280, with the types and calls that the extension touches. A table of
Julia values plays the part of libReactantExtra, and gives tests a count of their own.
"""
module Reactant

module XLA
    abstract type AbstractBuffer end
    abstract type AbstractDevice end

    function free_buffer end
    function device end
    function client end
    function platform_name end
    function device_ordinal end
    function buffer_on_cpu end

    function allocatorstats(device::AbstractDevice)
        device.platform == "cpu" && error("UNIMPLEMENTED: GetAllocatorStats is not supported")
        return (;
            bytes_in_use=4096, pool_bytes=1 << 20, bytes_limit=nothing, largest_free_block_bytes=0
        )
    end

    module PJRT
        using ..XLA: XLA

        struct Client
            platform::String
        end

        struct Device <: XLA.AbstractDevice
            platform::String
            ordinal::Int
        end

        # Finalizers only write to a buffer's own entry.
        mutable struct Native
            type::Type
            row_major_shape::Dims
            device::Device
            is_freed::Bool
        end

        const natives = Native[]

        mutable struct Buffer <: XLA.AbstractBuffer
            buffer::Ptr{Cvoid}
            Buffer(handle::Ptr{Cvoid}) = finalizer(XLA.free_buffer, new(handle))
        end

        mutable struct AsyncBuffer
            buffer::Buffer
            future::Nothing
        end

        const AsyncEmptyBuffer = AsyncBuffer(Buffer(C_NULL), nothing)

        function allocate(type::Type, shape::Dims, device::Device)
            push!(natives, Native(type, reverse(shape), device, false))
            return AsyncBuffer(Buffer(pointer_from_objref(natives[end])), nothing)
        end

        native(buffer::Buffer) = unsafe_pointer_to_objref(buffer.buffer)::Native

        XLA.free_buffer(buffer::Buffer) =
            buffer.buffer == C_NULL || (native(buffer).is_freed = true)
        Base.size(buffer::Buffer) = native(buffer).row_major_shape
        Base.eltype(buffer::Buffer) = native(buffer).type
        XLA.device(buffer::Buffer) = native(buffer).device
        XLA.client(buffer::Buffer) = Client(native(buffer).device.platform)
        XLA.buffer_on_cpu(buffer::Buffer) = native(buffer).device.platform == "cpu"
        XLA.platform_name(client::Client) = client.platform
        XLA.device_ordinal(device::Device) = device.ordinal
    end

    module IFRT
        using ..XLA: XLA

        mutable struct Array <: XLA.AbstractBuffer
            buffer::Ptr{Cvoid}
            Array(handle::Ptr{Cvoid}) = finalizer(XLA.free_buffer, new(handle))
        end

        XLA.free_buffer(::Array) = nothing
    end
end

abstract type AbstractConcreteArray{T,N} <: DenseArray{T,N} end
abstract type AbstractConcreteNumber{T} <: Number end

mutable struct ConcretePJRTArray{T,N,D} <: AbstractConcreteArray{T,N}
    data::NTuple{D,XLA.PJRT.AsyncBuffer}
    shape::NTuple{N,Int}
    donated::Bool
end

mutable struct ConcretePJRTNumber{T,D} <: AbstractConcreteNumber{T}
    data::NTuple{D,XLA.PJRT.AsyncBuffer}
    donated::Bool
end

Base.size(array::ConcretePJRTArray) = array.shape

"Puts a copy on each device."
function to_rarray(array::Array{T,N}; devices=(XLA.PJRT.Device("cpu", 0),)) where {T,N}
    data = map(device -> XLA.PJRT.allocate(T, size(array), device), devices)
    return ConcretePJRTArray{T,N,length(data)}(data, size(array), false)
end

# As in Reactant, a donated array has no `data` and cannot be donated again.
function Base.getproperty(x::Union{AbstractConcreteArray,AbstractConcreteNumber}, name::Symbol)
    is_refused = name == :data && getfield(x, :donated)
    return is_refused ? error("donated") : getfield(x, name)
end

function mark_donated!(x::Union{AbstractConcreteArray,AbstractConcreteNumber})
    x.donated = !x.donated || error("donated twice")
    return nothing
end

end
