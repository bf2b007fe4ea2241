/* Turns the hooks on: at load time under `memtally run`, or when a binding asks. */
#include <errno.h>
#include <stdlib.h>

#include "capture/capture.h"
#include "capture/heap/heap.h"
#include "capture/python/python.h"
#include "capture/watcher.h"
#include "memtally.h"
#include "runs/runs.h"

_Thread_local struct capture_thread capture_thread;
_Atomic bool capture_started;
bool capture_started_late;

void *memtally_shared_process(const char *build)
{
    return process_share(build);
}

/* Without this, a program built with AddressSanitizer refuses to start under any preload. */
CAPTURE_EXPORT const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}

static const char *inherited_run(void)
{
    const char *run = getenv(RUNS_VARIABLE);
    return run && *run ? run : NULL;
}

static void start_hooks(void)
{
    process_ledger("cpu", FORMAT_KIND_ARRAY);
    process_ledger("host", FORMAT_KIND_ARRAY);
    heap_start();
    capture_started = true;
    runtimes_scan();
}

__attribute__((constructor)) static void start_if_preloaded(void)
{
    int saved_errno = errno;
    struct process_options options = {.run = inherited_run(), .lazy = true, .permanent = true};
    if (options.run && objects_preloaded() && process_start(&options) == MEMTALLY_OK) {
        start_hooks();
    }
    errno = saved_errno;
}

int memtally_capture_start(void)
{
    if (capture_started) {
        return MEMTALLY_OK;
    }
    int saved_errno = errno;
    struct process_options options = {.run = inherited_run(), .permanent = true};
    int error = process_start(&options);
    if (!error || error == MEMTALLY_ERROR_FILE) {
        capture_started_late = true;
        start_hooks();
        python_attach(true);
        if (!error && !options.run && *process_run_path()) {
            watcher_spawn(process_run_path());
        }
    }
    errno = saved_errno;
    return error;
}
