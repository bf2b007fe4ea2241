"""
Tracks Reactant's buffers without `track`.

Reactant has no hook for observers, but each buffer that it owns registers `XLA.free_buffer` as its
finalizer when it is made. A method of `finalizer` for just that pair sees them all, and replaces no
method of Reactant's.
"""
module MemTallyReactantExt

using MemTally: MemTally, UNKNOWN
using Reactant: Reactant, XLA

const Buffer = XLA.PJRT.Buffer
const Concrete = Union{Reactant.ConcretePJRTArray,Reactant.ConcretePJRTNumber}

__init__()::Nothing = MemTally.skip_frames_of(Reactant)

# Asking for the data's address would wait for it. With the top bit set, this is in no heap block.
key_of(buffer::Buffer)::UInt64 = UInt64(UInt(pointer_from_objref(buffer))) | UInt64(1) << 63

function device_name(buffer::Buffer)::String
    platform = lowercase(XLA.platform_name(XLA.client(buffer)))
    ordinal = XLA.device_ordinal(XLA.device(buffer))
    return platform == "cpu" && ordinal == 0 ? platform : "$platform:$ordinal"
end

function report_pool(ledger::Cint, device::XLA.AbstractDevice)::Nothing
    stats = XLA.allocatorstats(device)
    # XLA's GPU allocator gives 0 for this, however empty its pool is.
    largest_free = iszero(stats.largest_free_block_bytes) ? nothing : stats.largest_free_block_bytes
    figures = (stats.bytes_in_use, stats.pool_bytes, stats.bytes_limit, largest_free)
    MemTally.report_pool(ledger, something.(figures, UNKNOWN)...)
    return nothing
end

"Returns the buffer's ledger, or a negative number if it has no row."
function add_row(buffer::Buffer)::Cint
    device = device_name(buffer)
    ledger = MemTally.ledger_of(device)
    if ledger < 0
        MemTally.missed_arrays[] = true
        return ledger
    end
    T = eltype(buffer)
    shape = reverse(size(buffer))
    bytes = sizeof(T) * prod(shape)
    MemTally.add_row(ledger, key_of(buffer), bytes, T, shape, MemTally.caller_origin())
    return ledger
end

# Watching must not break the program, whatever a later version of Reactant changes.
function guarded(f::F, fallback::T, loss::String)::T where {F,T}
    try
        return f()
    catch error
        error isa InterruptException && rethrow()
        MemTally.report_gap("This version of Reactant is not fully supported: $loss.")
        return fallback
    end
end

function Base.finalizer(free::typeof(XLA.free_buffer), buffer::Buffer)::Buffer
    is_real = buffer.buffer != C_NULL && !Base.generating_output()
    ledger = is_real ? guarded(() -> add_row(buffer), Cint(-1), "arrays are missing") : Cint(-1)
    ledger < 0 && return @invoke finalizer(free::Any, buffer::Any)
    # XLA keeps no statistics on a CPU.
    guarded(nothing, "allocator statistics are missing") do
        XLA.buffer_on_cpu(buffer) ? nothing : report_pool(ledger, XLA.device(buffer))
    end
    return finalizer(buffer) do dead
        MemTally.remove_row(ledger, key_of(dead))
        free(dead)
    end
end

function Base.finalizer(free::typeof(XLA.free_buffer), array::XLA.IFRT.Array)::XLA.IFRT.Array
    if array.buffer != C_NULL && !Base.generating_output()
        MemTally.report_gap("Arrays of Reactant's IFRT runtime are not counted.")
    end
    return @invoke finalizer(free::Any, array::Any)
end

# A donated buffer's memory passes to a result, long before its wrapper is collected.
function Reactant.mark_donated!(x::Concrete)::Nothing
    @invoke Reactant.mark_donated!(
        x::Union{Reactant.AbstractConcreteArray,Reactant.AbstractConcreteNumber}
    )
    guarded(nothing, "donated arrays stay counted until they are collected") do
        # `x.data` throws from now on.
        for shard in getfield(x, :data)
            buffer = shard.buffer
            buffer.buffer == C_NULL && continue
            MemTally.remove_row(MemTally.ledger_of(device_name(buffer)), key_of(buffer))
        end
    end
    return nothing
end

# These are counted already.
MemTally.owner_of(array::A) where {A<:Reactant.ConcretePJRTArray} = array
MemTally.track_owner(::Reactant.ConcretePJRTArray, ::Any)::Nothing = nothing

end
