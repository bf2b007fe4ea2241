/* memtally watch: supervises a process that began recording by itself. start() spawns it. */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "runs/runs.h"
#include "watch/launch.h"
#include "watch/supervisor.h"

static int watch(int count, char **arguments)
{
    size_t pid;
    if (count != 3 || !cli_parse_count(arguments[1], &pid) || !pid || pid > INT32_MAX) {
        return cli_wrong_usage("watch needs a pid and the path of its run");
    }
    const char *run = arguments[2];
    /* A job's processes are all asked to stop at once, and this one has yet to see the end. */
    struct launch launch;
    launch_prepare(&launch);
    launch_release_descriptors();
    struct supervisor *supervisor = supervisor_open(run, "", WATCH_ATTACHED);
    if (!supervisor) {
        return cli_fail("cannot watch %s: %s", run, strerror(errno));
    }
    supervisor_follow(supervisor, (pid_t)pid, 0, 0);
    for (;;) {
        struct timespec wait = supervisor_tick(supervisor);
        if (supervisor_is_over(supervisor)) {
            break;
        }
        nanosleep(&wait, NULL);
    }
    supervisor_finish(supervisor);
    supervisor_close(supervisor);
    runs_copy_back(run);
    return CLI_OK;
}

const struct cli_command cli_watch = {
    .name = "watch",
    .arguments = "PID RUN",
    .help = "Keeps the timeline of a process that called start(), until it ends.\n",
    .run = watch,
};
