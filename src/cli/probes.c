#include "cli/probes.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "analysis/analysis.h"
#include "observer/snapshot.h"
#include "support/memory.h"

enum { PROBE_BYTES = 1031 * 1024 * 4, ABSENT_STATUS = 77 };

#define SCRIPT_NAME "memtally_probe.py"

/* It ends with _exit, so that what it made is still alive in the record. */
#define SCRIPT                                                                                     \
    "import importlib.util, os, platform, signal\n"                                                \
    "signal.alarm(120)\n"                                                                          \
    "def need(condition): condition or os._exit(%d)\n"                                             \
    "name = '%s'\n"                                                                                \
    "need(importlib.util.find_spec(name))\n"                                                       \
    "runtime = importlib.import_module(name)\n"                                                    \
    "%s\n"                                                                                         \
    "version = platform.python_version() if name == 'os' else runtime.__version__\n"               \
    "os.write(1, f'\\n{version}'.encode())\n"                                                      \
    "os._exit(0)\n"

enum proof { PROOF_BLOCK, PROOF_ARRAY, PROOF_BUFFER, PROOF_EXECUTION };

static const struct probe {
    const char *name;
    const char *module;
    const char *code;
    enum proof proof;
    const char *absence;
} PROBES[PROBE_COUNT] = {
    {"Python", "os", "kept = bytearray(1031 * 1024 * 4)", PROOF_BLOCK},
    {"NumPy", "numpy", "kept = runtime.ones((1031, 1024), 'float32')", PROOF_ARRAY},
    {"PyTorch", "torch", "kept = runtime.ones(1031, 1024)", PROOF_ARRAY},
    {"PyTorch CUDA", "torch",
     "need(runtime.cuda.is_available()); kept = runtime.ones(1031, 1024, device='cuda')",
     PROOF_ARRAY, "not available"},
    {"JAX", "jax", "kept = runtime.numpy.ones((1031, 1024), 'float32').block_until_ready()",
     PROOF_ARRAY},
    {"ONNX Runtime", "onnxruntime",
     "import numpy, onnxruntime.datasets as examples\n"
     "kept = runtime.InferenceSession(examples.get_example('sigmoid.onnx'))\n"
     "kept.run(None, {'x': numpy.ones((3, 4, 5), 'float32')})",
     PROOF_EXECUTION},
    {"WebGPU", "wgpu",
     "adapters = runtime.gpu.enumerate_adapters_sync(); need(adapters)\n"
     "device = adapters[0].request_device_sync()\n"
     "kept = device.create_buffer(size=1031 * 1024 * 4, usage='STORAGE')",
     PROOF_BUFFER, "no wgpu package, or no adapter"},
};

static bool redirect(int descriptor, const char *folder, const char *name)
{
    char *path = must_format("%s/%s", folder, name);
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    free(path);
    return file >= 0 && dup2(file, descriptor) >= 0;
}

/* In the child. Its runs go to its own folder, and not among the user's. */
static void become_probe(const struct probe *probe, const char *folder, char **python)
{
    char *script = must_format("%s/" SCRIPT_NAME, folder);
    FILE *out = mkdir(folder, S_IRWXU) == 0 ? fopen(script, "we") : NULL;
    if (!out || fprintf(out, SCRIPT, ABSENT_STATUS, probe->module, probe->code) < 0 ||
        fclose(out) != 0 || !redirect(STDOUT_FILENO, folder, "out") ||
        !redirect(STDERR_FILENO, folder, "errors") || !freopen("/dev/null", "r", stdin)) {
        _exit(EXIT_FAILURE);
    }
    setenv("MEMTALLY_DIR", folder, 1);
    /* A check leaves no file behind, takes no GPU's memory from others, and reports to nobody. */
    setenv("TMPDIR", folder, 1);
    setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false", 1);
    setenv("ORT_DISABLE_TELEMETRY", "1", 1);
    char **command = NULL;
    size_t count = 0;
    for (char **word = (char *[]){"memtally", "run", "--quiet", "--", NULL}; *word; word++) {
        *APPEND(command, count) = *word;
    }
    for (; *python; python++) {
        *APPEND(command, count) = *python;
    }
    *APPEND(command, count) = script;
    *APPEND(command, count) = NULL;
    execv("/proc/self/exe", command);
    _exit(EXIT_FAILURE);
}

/* The last line that is not blank, before any report that `run` added. */
static char *last_line(const char *folder, const char *name)
{
    char *path = must_format("%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    char *last = must_format("%s", "");
    char *line = NULL;
    for (size_t size; file && getline(&line, &size, file) > 0 &&
                      strncmp(line, "memtally report ", strlen("memtally report ")) != 0;) {
        if (*line != '\n') {
            free(last);
            last = must(strndup(line, strcspn(line, "\n")));
        }
    }
    if (file) {
        fclose(file);
    }
    free(line);
    free(path);
    return last;
}

/* What the record shows to be working, or NULL. */
static char *find_proof(const struct analysis *analysis, enum proof proof)
{
    for (size_t at = 0; proof == PROOF_EXECUTION && at < analysis->process_count; at++) {
        const struct observer_snapshot *observed = analysis->processes[at].observed;
        if (observed && observed->model_count && observed->models->counts.executions == 1) {
            return must_format("sessions and their runs are recorded");
        }
    }
    for (size_t at = 0; proof != PROOF_EXECUTION && at < analysis->group_count; at++) {
        const struct analysis_group *group = &analysis->groups[at];
        if (group->bytes < PROBE_BYTES || !group->place.file ||
            strcmp(basename(group->place.file), SCRIPT_NAME) != 0) {
            continue;
        }
        if (proof == PROOF_BLOCK) {
            return must_format("large blocks are recorded, with their lines");
        }
        if (group->ledger->kind == FORMAT_KIND_ARRAY &&
            (proof == PROOF_BUFFER || group->type.rank == 2)) {
            return must_format("arrays on %s are recorded, with their lines",
                               group->ledger->device);
        }
    }
    return NULL;
}

static void judge_record(const struct probe *probe, const char *folder, struct probe_result *result)
{
    /* With no name, the reader finds the newest run, and this folder has just one. */
    setenv("MEMTALLY_DIR", folder, 1);
    struct analysis *analysis = analysis_open(NULL, &(struct analysis_options){0}, &result->words);
    if (!analysis) {
        return;
    }
    if (analysis->gap_count) {
        result->words = must(strdup(analysis->gaps[0]));
    } else if ((result->words = find_proof(analysis, probe->proof))) {
        result->state = PROBE_WORKS;
    } else {
        result->words = must_format("the check ran, but what it made was not recorded");
    }
    analysis_free(analysis);
}

static struct probe_result judge(const struct probe *probe, const char *folder, int status)
{
    struct probe_result result = {probe->name, PROBE_BROKEN, last_line(folder, "out")};
    if (WIFEXITED(status) && WEXITSTATUS(status) == ABSENT_STATUS) {
        result.state = PROBE_ABSENT;
        result.words = must(strdup(probe->absence ? probe->absence : "not installed"));
    } else if (status || !*result.version) {
        char *reason = last_line(folder, "errors");
        result.words = must_format("the check did not finish%s%s", *reason ? ": " : "", reason);
        *result.version = '\0';
        free(reason);
    } else {
        judge_record(probe, folder, &result);
    }
    return result;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

int probes_run(char **python, struct probe_result results[PROBE_COUNT])
{
    const char *temporary = getenv("TMPDIR");
    char *root =
        must_format("%s/memtally-doctor-XXXXXX", temporary && *temporary ? temporary : "/tmp");
    if (!mkdtemp(root)) {
        free(root);
        return errno;
    }
    char *folders[PROBE_COUNT];
    pid_t children[PROBE_COUNT];
    fflush(stdout);
    for (size_t at = 0; at < PROBE_COUNT; at++) {
        folders[at] = must_format("%s/%zu", root, at);
        children[at] = fork();
        if (!children[at]) {
            become_probe(&PROBES[at], folders[at], python);
        }
    }
    for (size_t at = 0; at < PROBE_COUNT; at++) {
        int status = -1;
        if (children[at] > 0) {
            waitpid(children[at], &status, 0);
        }
        results[at] = judge(&PROBES[at], folders[at], status);
        free(folders[at]);
    }
    nftw(root, remove_entry, PROBE_COUNT, FTW_DEPTH | FTW_PHYS);
    free(root);
    return 0;
}
