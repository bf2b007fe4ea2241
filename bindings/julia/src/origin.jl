# The user's line: the innermost frame outside Julia itself and installed packages.

struct Origin
    file::String
    func::String
    line::UInt32
end

# Looking an address up takes far longer than walking the stack.
const origins = Base.Lockable(Dict{Ptr{Cvoid},Union{Origin,Nothing}}())

# The code of this package and of the runtimes that it watches, which may be in a checkout.
const library_folders = String[]

function skip_frames_of(package::Module)::Nothing
    append!(library_folders, joinpath.(pkgdir(package), ["src", "ext"], ""))
    return nothing
end

function is_users(frame::StackTraces.StackFrame)::Bool
    file = string(frame.file)
    (frame.from_c || frame.line <= 0) && return false
    owner = parentmodule(frame)
    !isnothing(owner) && Base.moduleroot(owner) in (Base, Core) && return false
    # Frames inlined from Base have no module, and a path relative to its folder.
    isnothing(owner) && isfile(Sys.BINDIR, Base.DATAROOTDIR, "julia", "base", file) &&
        !isabspath(file) && return false
    installed = [library_folders; joinpath.(DEPOT_PATH, "packages", "")]
    return !any(startswith(file, folder) for folder in installed) && !occursin("/stdlib/", file)
end

function look_up(position::Union{Ptr{Cvoid},Base.InterpreterIP})::Union{Origin,Nothing}
    frames = StackTraces.lookup(position)
    at = findfirst(is_users, frames)
    isnothing(at) && return nothing
    return Origin(string(frames[at].file), string(frames[at].func), frames[at].line)
end

origin_at(position::Base.InterpreterIP)::Union{Origin,Nothing} = look_up(position)

function origin_at(position::Ptr{Cvoid})::Union{Origin,Nothing}
    return @lock origins get!(() -> look_up(position), origins[], position)
end

function caller_origin()::Union{Origin,Nothing}
    for position in backtrace()
        origin = origin_at(position)
        isnothing(origin) || return origin
    end
    return nothing
end

@noinline function return_address()::Ptr{Cvoid}
    return ccall("llvm.returnaddress", llvmcall, Ptr{Cvoid}, (Int32,), 0)
end

# Inlined into the user's compiled function, this finds the line without walking the stack.
@inline function inlined_caller_origin()::Union{Origin,Nothing}
    origin = origin_at(return_address() - 1)
    return isnothing(origin) ? caller_origin() : origin
end
