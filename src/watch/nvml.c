#include "watch/nvml.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>

#include "os/os.h"

enum { NANOSECONDS = 1000000000 };

#define DECLARE(job, parameters, name) int(*(job)) parameters;
static struct {
    NVML_FUNCTIONS(DECLARE)
} nvml;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
/* `gpus` is NULL when there is nothing to do. */
static struct {
    struct nvml_gpu *gpus;
    size_t count;
    uint64_t cost_ns;
} question;

const char *nvml_uuid_text(const char *prefix, const uint8_t uuid[FORMAT_UUID_BYTES],
                           char text[NVML_UUID_TEXT_BYTES])
{
    int length = snprintf(text, sizeof "GPU", "%s", prefix);
    for (size_t at = 0; at < FORMAT_UUID_BYTES; at++) {
        bool starts_group = at == 0 || at == 4 || at == 6 || at == 8 || at == 10;
        length += sprintf(text + length, "%s%02x", starts_group ? "-" : "", uuid[at]);
    }
    return text;
}

static bool load(void)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    bool is_whole = library;
#define FIND(job, parameters, name)                                                                \
    is_whole = is_whole && (*(void **)&nvml.job = dlsym(library, #name));
    NVML_FUNCTIONS(FIND)
    return is_whole && nvml.start() == NVML_OK;
}

static void look_up(struct nvml_gpu *gpu)
{
    char text[NVML_UUID_TEXT_BYTES];
    if (nvml.find(nvml_uuid_text("GPU", gpu->uuid, text), &gpu->device) != NVML_OK &&
        nvml.find(nvml_uuid_text("MIG", gpu->uuid, text), &gpu->device) != NVML_OK) {
        gpu->device = NULL;
    }
    gpu->is_looked_up = true;
}

static void read_gpu(struct nvml_gpu *gpu, bool is_loaded)
{
    if (is_loaded && !gpu->is_looked_up) {
        look_up(gpu);
    }
    if (!gpu->device || nvml.index_of(gpu->device, &gpu->index) != NVML_OK) {
        gpu->index = UINT32_MAX;
    }
    struct nvml_memory memory = {.version = NVML_MEMORY_VERSION};
    bool is_known = gpu->device && nvml.memory_of(gpu->device, &memory) == NVML_OK;
    gpu->total_bytes = is_known ? memory.used_bytes + memory.free_bytes : FORMAT_UNKNOWN;
    gpu->used_bytes = is_known ? memory.used_bytes : FORMAT_UNKNOWN;
    gpu->process_count = NVML_MAX_PROCESSES;
    if (!is_known ||
        nvml.processes_of(gpu->device, &gpu->process_count, gpu->processes) != NVML_OK) {
        gpu->process_count = 0;
    }
}

static void answer(bool is_loaded)
{
    uint64_t start_ns = os_monotonic_ns();
    for (size_t at = 0; at < question.count; at++) {
        read_gpu(&question.gpus[at], is_loaded);
    }
    pthread_mutex_lock(&mutex);
    question.cost_ns = os_monotonic_ns() - start_ns;
    question.gpus = NULL;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
}

static void *serve(void *unused)
{
    for (bool is_loaded = load();; answer(is_loaded)) {
        pthread_mutex_lock(&mutex);
        while (!question.gpus) {
            pthread_cond_wait(&changed, &mutex);
        }
        pthread_mutex_unlock(&mutex);
    }
    return unused;
}

/* Signals are for the supervisor's own thread. */
static bool start_thread(void)
{
    sigset_t all;
    sigset_t before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool is_started = pthread_create(&thread, NULL, serve, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return is_started;
}

void nvml_ask(struct nvml_gpu *gpus, size_t count)
{
    static bool has_thread;
    pthread_mutex_lock(&mutex);
    question.gpus = gpus;
    question.count = count;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
    if (!has_thread && !(has_thread = start_thread())) {
        answer(false);
    }
}

bool nvml_answered(uint64_t wait_ns, uint64_t *cost_ns)
{
    uint64_t until_ns = os_wall_ns() + wait_ns;
    struct timespec until = {(time_t)(until_ns / NANOSECONDS), (long)(until_ns % NANOSECONDS)};
    pthread_mutex_lock(&mutex);
    while (question.gpus && pthread_cond_timedwait(&changed, &mutex, &until) == 0) {
    }
    bool is_answered = !question.gpus;
    *cost_ns = question.cost_ns;
    pthread_mutex_unlock(&mutex);
    return is_answered;
}
