#include "watch/nvml.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "os/os.h"
#include "watch/gpu_format.h"

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define DECLARE(job, parameters, name) int(*(job)) parameters;
static struct {
    NVML_FUNCTIONS(DECLARE)
} nvml;

/* The process that calls NVML, and the memory that it shares with the supervisor. */
static struct {
    int socket;
    pid_t pid;
    struct nvml_gpu *gpus;
} reader = {.socket = -1};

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
    char text[GPU_UUID_TEXT_BYTES];
    if (nvml.find(gpu_uuid_text("GPU", gpu->uuid, text), &gpu->device) != NVML_OK &&
        nvml.find(gpu_uuid_text("MIG", gpu->uuid, text), &gpu->device) != NVML_OK) {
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

/* close_range needs Linux 5.9, which many clusters lack. */
static void close_all_but_input(void)
{
    DIR *folder = opendir("/proc/self/fd");
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        long file = strtol(entry->d_name, NULL, 10);
        if (file > STDIN_FILENO && file != dirfd(folder)) {
            close((int)file);
        }
    }
    if (folder) {
        closedir(folder);
    }
}

/* Keeps only its socket, and ends with the supervisor. */
static _Noreturn void serve(int socket, pid_t supervisor)
{
    prctl(PR_SET_NAME, "memtally-nvml");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setsid();
    dup2(socket, STDIN_FILENO);
    close_all_but_input();
    /* NVML's own files must not get the numbers to which it prints. */
    dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
    bool is_loaded = getppid() == supervisor && load();
    for (size_t count; read(STDIN_FILENO, &count, sizeof count) == sizeof count;) {
        uint64_t start_ns = os_monotonic_ns();
        for (size_t at = 0; at < count; at++) {
            read_gpu(&reader.gpus[at], is_loaded);
        }
        uint64_t cost_ns = os_monotonic_ns() - start_ns;
        send(STDIN_FILENO, &cost_ns, sizeof cost_ns, MSG_NOSIGNAL);
    }
    _exit(0);
}

static void start_reader(void)
{
    int ends[2];
    reader.gpus = mmap(NULL, NVML_MAX_GPUS * sizeof *reader.gpus, PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (reader.gpus == MAP_FAILED ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        return;
    }
    pid_t supervisor = getpid();
    reader.pid = fork();
    if (reader.pid == 0) {
        serve(ends[1], supervisor);
    }
    close(ends[1]);
    reader.socket = ends[0];
}

pid_t nvml_reader(void)
{
    return reader.pid;
}

void nvml_ask(const struct nvml_gpu *gpus, size_t count)
{
    if (!reader.gpus) {
        start_reader();
    }
    if (reader.socket >= 0) {
        memcpy(reader.gpus, gpus, count * sizeof *gpus);
        send(reader.socket, &count, sizeof count, MSG_NOSIGNAL | MSG_DONTWAIT);
    }
}

bool nvml_answered(struct nvml_gpu *gpus, size_t count, int wait_ms, uint64_t *cost_ns)
{
    if (reader.socket >= 0 && poll(&(struct pollfd){reader.socket, POLLIN}, 1, wait_ms) <= 0) {
        return false;
    }
    if (read(reader.socket, cost_ns, sizeof *cost_ns) == sizeof *cost_ns) {
        memcpy(gpus, reader.gpus, count * sizeof *gpus);
        return true;
    }
    for (size_t at = 0; at < count; at++) {
        gpus[at].device = NULL;
        read_gpu(&gpus[at], false);
    }
    return true;
}
