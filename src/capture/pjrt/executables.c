/* A plugin's compiles and executions: their spans, outputs, donations and temp space. */
#include <stdlib.h>
#include <string.h>

#include "capture/pjrt/pjrt.h"
#include "capture/site.h"
#include "record/ranges.h"

enum { PROTOBUF_FIRST_STRING = 0x0A, NAME_SEARCH_BYTES = 4096 };

static const char UNNAMED[] = "(unnamed)";

struct executable {
    const struct xla_function *function;
    size_t output_count;
    uint64_t temp_bytes;
};

/* From each loaded executable's address to what is known of it. The record's lock guards it. */
static struct ranges *executables;

bool pjrt_executables_start(void)
{
    return executables || (executables = capture_allocate_state(sizeof *executables));
}

static struct range *entry_of(const void *loaded)
{
    return ranges_find(executables, (uintptr_t)loaded, (uintptr_t)loaded + 1);
}

static struct executable inquire(const struct plugin *plugin, void *loaded)
{
    void *inner = pjrt_ask(plugin, pjrt_LoadedExecutable_GetExecutable, loaded).pointer;
    struct pjrt_question name = pjrt_ask(plugin, pjrt_Executable_Name, inner);
    struct pjrt_question outputs = pjrt_ask(plugin, pjrt_Executable_NumOutputs, inner);
    struct pjrt_compiled_stats stats = {.executable = inner};
    if (!outputs.object) {
        pjrt_note_gap("the outputs of its executions are counted only once they are used");
    }
    if (!inner || !pjrt_try(plugin, pjrt_Executable_GetCompiledMemoryStats, &stats, sizeof stats)) {
        pjrt_note_gap("the temp space of its executions is not counted");
    }
    struct executable executable = {name.count ? xla_function_named(name.pointer, name.count)
                                               : xla_function_named(UNNAMED, strlen(UNNAMED)),
                                    outputs.size,
                                    stats.temp_bytes > 0 ? (uint64_t)stats.temp_bytes : 0};
    pjrt_ask(plugin, pjrt_Executable_Destroy, inner);
    return executable;
}

static void remember(const void *loaded, const struct executable *executable)
{
    struct executable *copy = malloc(sizeof *copy);
    struct record *record = copy ? capture_lock() : NULL;
    if (record) {
        *copy = *executable;
        if (!entry_of(loaded) && ranges_add(executables, record, (uintptr_t)loaded,
                                            (uintptr_t)loaded + 1, (uintptr_t)copy)) {
            copy = NULL;
        }
        capture_unlock(record);
    }
    free(copy);
}

static struct executable describe(const struct plugin *plugin, void *loaded)
{
    struct executable executable = {0};
    struct record *record = capture_lock();
    if (!record) {
        return executable;
    }
    const struct range *entry = entry_of(loaded);
    if (entry) {
        executable = *(struct executable *)entry->value;
    }
    capture_unlock(record);
    if (!entry) {
        executable = inquire(plugin, loaded);
        remember(loaded, &executable);
    }
    return executable;
}

void *pjrt_hook_destroy_executable(struct plugin *plugin, struct pjrt_question *arguments)
{
    struct record *record = PJRT_REACHES(arguments, object) ? capture_lock_if_open() : NULL;
    if (record) {
        struct range *entry = entry_of(arguments->object);
        void *known = entry ? (void *)entry->value : NULL;
        if (entry) {
            ranges_remove(executables, entry);
        }
        capture_unlock(record);
        free(known);
    }
    return plugin->real[pjrt_LoadedExecutable_Destroy](arguments);
}

/* A span needs its name beforehand. MLIR text and HLO start with it; MLIR bytecode does not. */
static const struct xla_function *function_in(const struct pjrt_program *program)
{
    static const char MODULE[] = "module @";
    const char *code = program->code;
    size_t size = program->code_size < NAME_SEARCH_BYTES ? program->code_size : NAME_SEARCH_BYTES;
    if (program->format_size == strlen("hlo") && size > 2 && code[0] == PROTOBUF_FIRST_STRING &&
        code[1] > 0 && (size_t)code[1] + 2 <= size) {
        return xla_function_named(code + 2, (size_t)code[1]);
    }
    const char *start = memmem(code, size, MODULE, strlen(MODULE));
    const char *name = start ? start + strlen(MODULE) : code + size;
    size_t length = 0;
    while (name + length < code + size && !strchr(" {\t\r\n", name[length])) {
        length++;
    }
    return length ? xla_function_named(name, length) : xla_function_named(UNNAMED, strlen(UNNAMED));
}

void *pjrt_hook_compile(struct plugin *plugin, struct pjrt_compile *arguments)
{
    int64_t span = 0;
    if (PJRT_REACHES(arguments, program) && arguments->program &&
        PJRT_REACHES(arguments->program, format_size) && arguments->program->code) {
        pjrt_meet_client(plugin, arguments->client);
        span = xla_framework_opens_spans ? 0 : xla_compile_begin(function_in(arguments->program));
    }
    void *error = plugin->real[pjrt_Client_Compile](arguments);
    pjrt_notice_error(plugin, error, NULL, NULL);
    pjrt_end_span(plugin, span, error);
    return error;
}

static void *device_at(const struct plugin *plugin, const struct pjrt_execute *arguments,
                       size_t index)
{
    if (arguments->device) {
        return arguments->device;
    }
    struct pjrt_question devices =
        pjrt_ask(plugin, pjrt_LoadedExecutable_AddressableDevices, arguments->executable);
    return index < devices.count ? ((void **)devices.pointer)[index] : NULL;
}

/* The plugin does not say when its temp space comes and goes, so it counts during the call. */
static void count_temp_space(struct plugin *plugin, const struct pjrt_execute *arguments,
                             const struct executable *executable, bool is_starting)
{
    for (size_t at = 0; executable->temp_bytes && at < arguments->device_count; at++) {
        int ledger = pjrt_ledger_of(plugin, device_at(plugin, arguments, at));
        struct record_buffer row = {.address = (uintptr_t)executable | CAPTURE_NO_ADDRESS,
                                    .bytes = executable->temp_bytes,
                                    .ledger = (uint8_t)ledger,
                                    .role = FORMAT_ROLE_TEMPORARY};
        struct record *record = ledger < 0 ? NULL : site_lock_for_array(&row);
        if (record && is_starting) {
            row.operation = xla_store_function(record, executable->function);
            record_track(record, &row);
        } else if (record) {
            record_untrack(record, row.ledger, row.address);
        }
        if (record) {
            capture_unlock(record);
        }
    }
}

static void forget_donated(const struct plugin *plugin, const struct pjrt_execute *arguments)
{
    for (size_t device = 0; device < arguments->device_count; device++) {
        for (size_t at = 0; at < arguments->argument_count; at++) {
            void *buffer = arguments->arguments[device][at];
            if (pjrt_ask(plugin, pjrt_Buffer_IsDeleted, buffer).flag) {
                pjrt_forget_buffer(buffer);
            }
        }
    }
}

static void count_outputs(struct plugin *plugin, const struct pjrt_execute *arguments,
                          const struct executable *executable)
{
    for (size_t device = 0; device < arguments->device_count; device++) {
        for (size_t at = 0; at < executable->output_count; at++) {
            pjrt_count_buffer(plugin, arguments->outputs[device][at], NULL, executable->function);
        }
        if (!plugin->lacks_statistics) {
            pjrt_refresh_statistics(plugin, device_at(plugin, arguments, device));
        }
    }
}

void *pjrt_hook_execute(struct plugin *plugin, struct pjrt_execute *arguments)
{
    if (!PJRT_REACHES(arguments, device)) {
        return plugin->real[pjrt_LoadedExecutable_Execute](arguments);
    }
    struct executable executable = describe(plugin, arguments->executable);
    int64_t span = xla_framework_opens_spans ? 0 : xla_execute_begin(executable.function);
    /* A CPU may be killed for it during the call; an accelerator refuses instead. */
    if (plugin->is_cpu && xla_fits_in_memory(executable.temp_bytes)) {
        count_temp_space(plugin, arguments, &executable, true);
    }
    void *error = plugin->real[pjrt_LoadedExecutable_Execute](arguments);
    forget_donated(plugin, arguments);
    if (!error && !plugin->is_cpu) {
        count_temp_space(plugin, arguments, &executable, true);
    }
    if (!error) {
        count_outputs(plugin, arguments, &executable);
    }
    count_temp_space(plugin, arguments, &executable, false);
    if (error) {
        pjrt_notice_error(plugin, error, device_at(plugin, arguments, 0), NULL);
    }
    pjrt_end_span(plugin, span, error);
    return error;
}
