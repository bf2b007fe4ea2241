"What a span's function returned, and array bytes relative to the span's start."
struct Span{T}
    value::T
    peak_bytes::Int
    net_bytes::Int
end

"""
    span(f, name) -> Span

Run `f()` as a named stretch of the program. If the process is killed meanwhile, the report says so.
Spans nest, and an exception ends one as a failure.
"""
function span(f::F, name::AbstractString)::Span where {F}
    key = checked(@ccall libmemtally.memtally_span_begin(name::Cstring)::Int64)
    value = try
        f()
    catch error
        type = string(nameof(typeof(error)))
        message = sprint(showerror, error)
        @ccall libmemtally.memtally_span_fail(
            key::Int64, type::Cstring, message::Ptr{UInt8}, C_NULL::Ptr{Cvoid}
        )::Cint
        rethrow()
    end
    words = Int64[3 * sizeof(Int64), 0, 0]
    checked(@ccall libmemtally.memtally_span_end(key::Int64, words::Ptr{Int64})::Cint)
    return Span(value, words[2], words[3])
end
