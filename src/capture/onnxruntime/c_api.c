/* Wraps the entries of the C API's table in place, so it does not matter how a program gets it. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "capture/onnxruntime/api.h"
#include "capture/onnxruntime/onnxruntime.h"

/* NULL where this version has no such function. */
static struct ort_api real;

struct session_data {
    struct ort_arena *arena;
    /* The session's CPU allocator, if it can give statistics. */
    void *allocator;
};

/* A compile or an execution that is under way. */
struct call {
    struct known_model *known;
    int64_t span;
    struct ort_arena *outer;
};

static bool succeeded(ort_status *status)
{
    if (status) {
        real.ReleaseStatus(status);
    }
    return !status;
}

static void release_data(void *memory)
{
    struct session_data *data = memory;
    if (data->allocator) {
        real.ReleaseAllocator(data->allocator);
    }
    ort_arena_release(data->arena);
    free(data);
}

static struct known_model *open_session(const char *name)
{
    struct known_model *known = models_open(name);
    if (known && !(known->data = calloc(1, sizeof(struct session_data)))) {
        models_close(known);
        return NULL;
    }
    if (known) {
        known->release = release_data;
    }
    return known;
}

static void adopt_session(struct known_model *known, const ort_session *session)
{
    struct session_data *data = known->data;
    void *memory_info;
    if (real.AllocatorGetStats && succeeded(real.CreateCpuMemoryInfo(
                                      ORT_ARENA_ALLOCATOR, ORT_DEFAULT_MEMORY, &memory_info))) {
        succeeded(real.CreateAllocator(session, memory_info, &data->allocator));
        real.ReleaseMemoryInfo(memory_info);
    }
    models_insert(known, session);
}

static int64_t statistic(const void *statistics, const char *key)
{
    const char *text = real.GetKeyValue(statistics, key);
    return text ? strtoll(text, NULL, 10) : MEMTALLY_UNKNOWN;
}

static void report_arena(const struct call *call)
{
    const struct session_data *data = call->known->data;
    int64_t in_use = MEMTALLY_UNKNOWN;
    int64_t reserved = MEMTALLY_UNKNOWN;
    void *statistics;
    if (data->allocator && succeeded(real.AllocatorGetStats(data->allocator, &statistics))) {
        in_use = statistic(statistics, "InUse");
        reserved = statistic(statistics, "TotalAllocated");
        real.ReleaseKeyValuePairs(statistics);
    }
    ort_report_pool(call->span, in_use,
                    reserved == MEMTALLY_UNKNOWN ? ort_arena_reserved(data->arena) : reserved);
}

static const char *error_name(int code)
{
    static const char *const NAMES[] = {
        "ORT_OK",
        "ORT_FAIL",
        "ORT_INVALID_ARGUMENT",
        "ORT_NO_SUCHFILE",
        "ORT_NO_MODEL",
        "ORT_ENGINE_ERROR",
        "ORT_RUNTIME_EXCEPTION",
        "ORT_INVALID_PROTOBUF",
        "ORT_MODEL_LOADED",
        "ORT_NOT_IMPLEMENTED",
        "ORT_INVALID_GRAPH",
        "ORT_EP_FAIL",
    };
    return (unsigned)code < CAPTURE_COUNT(NAMES) ? NAMES[code] : "ORT_ERROR";
}

static void end_span(const struct call *call, const ort_status *status)
{
    int saved_errno = errno;
    report_arena(call);
    if (status) {
        memtally_span_fail(call->span, error_name(real.GetErrorCode(status)),
                           real.GetErrorMessage(status), NULL);
    } else {
        memtally_span_end(call->span, NULL);
    }
    errno = saved_errno;
}

static struct call begin_compile(const char *name)
{
    struct call call = {.known = open_session(name)};
    if (call.known) {
        struct session_data *data = call.known->data;
        data->arena = ort_arena_new();
        call.span = memtally_compile_begin(call.known->model);
        call.outer = ort_arena_enter(data->arena);
    }
    return call;
}

static struct call begin_compile_of_file(const char *path)
{
    char name[ORT_NAME_BYTES];
    ort_name_from_path(path ? path : "", name);
    return begin_compile(name);
}

static struct call begin_compile_of_bytes(const void *model, size_t length)
{
    char name[ORT_NAME_BYTES];
    ort_name_from_bytes(model, length, name);
    return begin_compile(name);
}

static ort_status *end_compile(const struct call *call, ort_status *status, ort_session **session)
{
    if (call->known) {
        ort_arena_leave(call->outer);
        if (!status) {
            adopt_session(call->known, *session);
        }
        end_span(call, status);
        if (status) {
            models_close(call->known);
        }
    }
    return status;
}

static struct call begin_run(const ort_session *session)
{
    struct call call = {.known = models_find(session)};
    if (!call.known && session && (call.known = open_session(ORT_UNNAMED))) {
        adopt_session(call.known, session);
    }
    if (call.known) {
        call.span = memtally_execute_begin(call.known->model);
        call.outer = ort_arena_enter(((struct session_data *)call.known->data)->arena);
    }
    return call;
}

static ort_status *end_run(const struct call *call, ort_status *status)
{
    if (call->known) {
        ort_arena_leave(call->outer);
        end_span(call, status);
    }
    return status;
}

static ort_status *CreateSession(const void *environment, const char *path, const void *options,
                                 ort_session **session)
{
    struct call call = begin_compile_of_file(path);
    return end_compile(&call, real.CreateSession(environment, path, options, session), session);
}

static ort_status *CreateSessionWithPrepackedWeightsContainer(const void *environment,
                                                              const char *path, const void *options,
                                                              void *weights, ort_session **session)
{
    struct call call = begin_compile_of_file(path);
    ort_status *status = real.CreateSessionWithPrepackedWeightsContainer(environment, path, options,
                                                                         weights, session);
    return end_compile(&call, status, session);
}

static ort_status *CreateSessionFromArray(const void *environment, const void *model, size_t length,
                                          const void *options, ort_session **session)
{
    struct call call = begin_compile_of_bytes(model, length);
    ort_status *status = real.CreateSessionFromArray(environment, model, length, options, session);
    return end_compile(&call, status, session);
}

static ort_status *
CreateSessionFromArrayWithPrepackedWeightsContainer(const void *environment, const void *model,
                                                    size_t length, const void *options,
                                                    void *weights, ort_session **session)
{
    struct call call = begin_compile_of_bytes(model, length);
    ort_status *status = real.CreateSessionFromArrayWithPrepackedWeightsContainer(
        environment, model, length, options, weights, session);
    return end_compile(&call, status, session);
}

static void ReleaseSession(ort_session *session)
{
    /* Threads that met an unknown session at the same time have each added it. */
    for (struct known_model *known; session && (known = models_find(session));) {
        models_close(known);
    }
    real.ReleaseSession(session);
}

static ort_status *Run(ORT_RUN_PARAMETERS)
{
    struct call call = begin_run(session);
    return end_run(&call, real.Run(session, options, input_names, inputs, input_count, output_names,
                                   output_count, outputs));
}

static ort_status *RunWithBinding(ort_session *session, const void *options, const void *binding)
{
    struct call call = begin_run(session);
    return end_run(&call, real.RunWithBinding(session, options, binding));
}

struct async_run {
    struct call call;
    ort_callback *callback;
    void *context;
};

static void finish_async_run(void *context, void **outputs, size_t count, ort_status *status)
{
    struct async_run run = *(struct async_run *)context;
    free(context);
    if (run.call.known) {
        end_span(&run.call, status);
    }
    run.callback(run.context, outputs, count, status);
}

static ort_status *RunAsync(ORT_RUN_PARAMETERS, ort_callback *callback, void *context)
{
    struct async_run *run = callback ? malloc(sizeof *run) : NULL;
    if (run) {
        *run = (struct async_run){begin_run(session), callback, context};
        ort_arena_leave(run->call.outer);
        callback = finish_async_run;
        context = run;
    }
    ort_status *status = real.RunAsync(session, options, input_names, inputs, input_count,
                                       output_names, output_count, outputs, callback, context);
    /* After an error here, the callback is never called. */
    if (status && run) {
        end_run(&run->call, status);
        free(run);
    }
    return status;
}

enum { RUN_INDEX = 9 };

static bool is_wrapped(void **table)
{
    struct object object;
    return table && objects_find(table, &object) && table[RUN_INDEX] == (void *)Run;
}

void ort_wrap_api(const struct object *object)
{
    static void **wrapped;
    const struct ort_api_base *(*get_base)(void) =
        (const struct ort_api_base *(*)(void))object_symbol(object, "OrtGetApiBase");
    if (!get_base) {
        return;
    }
    /* Every version gets the same table, and asking for too new a one prints a complaint. */
    const char *version = get_base()->get_version();
    long minor = strncmp(version, "1.", 2) == 0 ? strtol(version + 2, NULL, 10) : 0;
    void **table = minor > 0 ? get_base()->get_api(1) : NULL;
    if (is_wrapped(table)) {
        return;
    }
    if (!table || is_wrapped(wrapped)) {
        ort_note_gap(table ? "the sessions of a second copy of the library have no spans"
                           : "this version is not supported, so its sessions have no spans");
        return;
    }
#define FIND(index, since, name, result, parameters)                                               \
    *(void **)&real.name = minor >= (since) ? table[index] : NULL;
#define WRAP(index, since, name, result, parameters)                                               \
    complete &= !real.name || objects_overwrite(&table[index], (void *)(name));
    bool complete = true;
    ORT_CALLED_FUNCTIONS(FIND)
    ORT_WRAPPED_FUNCTIONS(FIND)
    ORT_WRAPPED_FUNCTIONS(WRAP)
    wrapped = table;
    if (!complete) {
        ort_note_gap("its table of functions cannot be changed, so spans are missing");
    }
}
