#include "watch/gpus.h"

#include "watch/gpu_format.h"
#include "watch/nvml.h"

#define STEADY_INTERVAL_NS (500 * MILLISECOND_NS)

enum {
    LONGEST_WAIT_MS = 20,
    MAX_USES = 512,
    /* NVML takes locks that the program's own calls need, so it runs at most 1/100 of the time. */
    READING_SHARE = 100,
};

/* One process on one GPU. */
struct use {
    uint64_t serial;
    size_t gpu;
    uint32_t ledger;
    uint64_t recorded_bytes;
    uint64_t failure_event;
};

struct uses {
    struct use uses[MAX_USES];
    size_t count;
};

static struct {
    struct nvml_gpu gpus[NVML_MAX_GPUS];
    size_t count;
    bool is_asking;
    /* As they were when NVML was last asked, and as they are. */
    struct uses asked;
    struct uses now;
    uint64_t asked_ns;
    uint64_t cost_ns;
} state;

static uint64_t run_bytes = FORMAT_UNKNOWN;

static size_t find_gpu(const uint8_t uuid[FORMAT_UUID_BYTES])
{
    size_t at = 0;
    while (at < state.count && memcmp(state.gpus[at].uuid, uuid, FORMAT_UUID_BYTES) != 0) {
        at++;
    }
    if (at == state.count && at < NVML_MAX_GPUS) {
        memcpy(state.gpus[state.count++].uuid, uuid, FORMAT_UUID_BYTES);
    }
    return at;
}

static struct use use_of(const struct watched *process, size_t gpu, uint32_t ledger)
{
    const struct format_header *record = process->record;
    return (struct use){process->entry->serial, gpu, ledger,
                        gpu_recorded_bytes(record, &record->ledgers[ledger]),
                        records_mark_event(record, FORMAT_MARK_FAILURE)};
}

static void list_uses(const struct tree *tree, struct uses *list)
{
    list->count = 0;
    for (size_t at = 0; at < tree->count; at++) {
        const struct watched *process = tree->processes[at];
        const struct format_header *record =
            process->ended || process->dying ? NULL : process->record;
        uint32_t count = record ? record->ledger_count : 0;
        for (uint32_t ledger = 0; ledger < count && ledger < FORMAT_MAX_LEDGERS; ledger++) {
            const uint8_t *uuid = record->ledgers[ledger].uuid;
            size_t gpu = gpu_has_uuid(uuid) ? find_gpu(uuid) : NVML_MAX_GPUS;
            if (gpu < NVML_MAX_GPUS && list->count < MAX_USES) {
                list->uses[list->count++] = use_of(process, gpu, ledger);
            }
        }
    }
}

static bool same_use(const struct use *first, const struct use *second)
{
    return first->serial == second->serial && first->gpu == second->gpu &&
           first->recorded_bytes == second->recorded_bytes &&
           first->failure_event == second->failure_event;
}

static bool is_due(uint64_t now_ns)
{
    bool has_changed = state.now.count != state.asked.count;
    for (size_t at = 0; !has_changed && at < state.now.count; at++) {
        has_changed = !same_use(&state.now.uses[at], &state.asked.uses[at]);
    }
    uint64_t interval_ns = state.cost_ns * READING_SHARE;
    return state.now.count &&
           now_ns - state.asked_ns >= bytes_max(interval_ns, has_changed ? 0 : STEADY_INTERVAL_NS);
}

/* The share of one process or, with a `pid` of 0, of the run. In a container NVML may know none. */
static uint64_t share_of(const struct nvml_gpu *gpu, const struct tree *tree, uint32_t pid)
{
    uint64_t bytes = FORMAT_UNKNOWN;
    for (unsigned at = 0; at < gpu->process_count; at++) {
        const struct nvml_process *listed = &gpu->processes[at];
        if (pid ? listed->pid == pid : tree_find(tree, listed->pid) != NULL) {
            if (listed->used_bytes == FORMAT_UNKNOWN) {
                return FORMAT_UNKNOWN;
            }
            bytes = (bytes == FORMAT_UNKNOWN ? 0 : bytes) + listed->used_bytes;
        }
    }
    return bytes;
}

static struct watch_gpu *element_for(struct watch_process *entry, const struct nvml_gpu *gpu)
{
    for (size_t at = 0; at < WATCH_MAX_PROCESS_GPUS; at++) {
        struct watch_gpu *element = &entry->gpus[at];
        if (!gpu_has_uuid(element->uuid)) {
            memcpy(element->uuid, gpu->uuid, sizeof element->uuid);
        }
        if (memcmp(element->uuid, gpu->uuid, sizeof element->uuid) == 0) {
            element->index = gpu->index;
            return element;
        }
    }
    return NULL;
}

/* A process loses its address space before its GPU memory. */
static bool still_has_memory(const struct watched *process)
{
    char statm[sizeof process->last_statm];
    return process->statm < 0 ||
           (watch_reread(process->statm, statm, sizeof statm) && *statm != '0');
}

static void publish(struct supervisor *supervisor, struct watched *process, const struct use *asked)
{
    const struct nvml_gpu *gpu = &state.gpus[asked->gpu];
    struct watch_gpu *element = element_for(process->entry, gpu);
    if (!element || !still_has_memory(process)) {
        return;
    }
    /* A reading taken while memory came or went, or during the exit, beats only a lack of one. */
    struct use now = use_of(process, asked->gpu, asked->ledger);
    const struct watch_gpu_reading *last = PUBLISHED(element, last);
    bool is_recent = supervisor->now_ns - last->monotonic_ns < 4 * STEADY_INTERVAL_NS;
    if (element->last_turn && (records_mark_event(process->record, FORMAT_MARK_EXIT) ||
                               (is_recent && now.recorded_bytes != asked->recorded_bytes))) {
        return;
    }
    struct watch_gpu_reading reading = {
        .monotonic_ns = state.asked_ns,
        .total_bytes = gpu->total_bytes,
        .used_bytes = gpu->used_bytes,
        .process_bytes = share_of(gpu, &supervisor->tree, process->entry->pid),
        .recorded_bytes = now.recorded_bytes,
        .failure_event = asked->failure_event,
    };
    reading.run_bytes = reading.process_bytes == FORMAT_UNKNOWN
                            ? FORMAT_UNKNOWN
                            : share_of(gpu, &supervisor->tree, 0);
    if (reading.failure_event != PUBLISHED(element, after_failure)->failure_event) {
        PUBLISH(element, after_failure, reading);
    }
    PUBLISH(element, last, reading);
}

static void take_answer(struct supervisor *supervisor)
{
    const struct tree *tree = &supervisor->tree;
    for (size_t at = 0; at < tree->count; at++) {
        struct watched *process = tree->processes[at];
        for (size_t index = 0; process->record && !process->ended && index < state.asked.count;
             index++) {
            if (state.asked.uses[index].serial == process->entry->serial) {
                publish(supervisor, process, &state.asked.uses[index]);
            }
        }
    }
    run_bytes = FORMAT_UNKNOWN;
    for (size_t at = 0; at < state.count; at++) {
        uint64_t share = share_of(&state.gpus[at], tree, 0);
        if (share != FORMAT_UNKNOWN) {
            run_bytes = (run_bytes == FORMAT_UNKNOWN ? 0 : run_bytes) + share;
        }
    }
}

void gpus_sample(struct supervisor *supervisor)
{
    int wait_ms = 0;
    if (!state.is_asking) {
        list_uses(&supervisor->tree, &state.now);
        if (is_due(supervisor->now_ns)) {
            state.asked = state.now;
            state.asked_ns = supervisor->now_ns;
            state.is_asking = true;
            wait_ms = LONGEST_WAIT_MS;
            nvml_ask(state.gpus, state.count);
        }
    }
    if (state.is_asking && nvml_answered(state.gpus, state.count, wait_ms, &state.cost_ns)) {
        state.is_asking = false;
        state.cost_ns = bytes_min(state.cost_ns, 10 * SECOND_NS / READING_SHARE);
        take_answer(supervisor);
    }
    supervisor->point.gpu_bytes = state.now.count ? run_bytes : FORMAT_UNKNOWN;
}
