/* memtally run: runs a command under the supervisor, and ends as it did. */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "process/title.h"
#include "runs/runs.h"
#include "watch/launch.h"
#include "watch/relay.h"
#include "watch/supervisor.h"

enum { CANNOT_EXECUTE = 126, NOT_FOUND = 127, MAX_MENTIONS = 3 };

struct job {
    char **command;
    bool quiet;
    struct launch launch;
    char run[OS_PATH_BYTES];
    struct supervisor *supervisor;
    bool preloaded;
    unsigned mentions;
};

static int fail_to_start(const char *name, int error)
{
    cli_fail("%s: %s", name,
             error == ENOENT && !strchr(name, '/') ? "command not found" : strerror(error));
    return error == ENOENT ? NOT_FOUND : CANNOT_EXECUTE;
}

/* The arguments lie one after another in memory, as title_from_arguments wants them. */
static void find_title(char **command, char *title, size_t size)
{
    char **last = command;
    while (last[1]) {
        last++;
    }
    title_from_arguments(*command, (size_t)(*last - *command) + strlen(*last) + 1, title, size);
}

/* Returns 0, or an errno value, and then leaves nothing behind. */
static int open_run(struct job *job)
{
    int error = runs_create_unpruned(NULL, job->run);
    if (!error) {
        char title[sizeof((struct format_identity){0}).title];
        find_title(job->command, title, sizeof title);
        job->supervisor = supervisor_open(job->run, title, 0);
        if (!job->supervisor) {
            error = errno;
            runs_remove(job->run);
        }
    }
    if (error) {
        /* The disk may be full of old runs, and then the next one fares better. */
        runs_prune(NULL, NULL, NULL);
    }
    return error;
}

/* Homes are often read-only or full, and a kill should get its report all the same. */
static bool open_run_somewhere(struct job *job)
{
    int error = open_run(job);
    if (!error) {
        return true;
    }
    char root[OS_PATH_BYTES];
    char trouble[OS_PATH_BYTES + 128] = "neither MEMTALLY_DIR nor HOME is set";
    if (runs_root(NULL, root) != ENOENT) {
        snprintf(trouble, sizeof trouble, "cannot write to %s: %s", root, strerror(error));
    }
    if (runs_spare_root(root) != 0 || setenv("MEMTALLY_DIR", root, 1) != 0 || open_run(job) != 0) {
        cli_fail("not recording: %s; set MEMTALLY_DIR to a folder with room", trouble);
        return false;
    }
    cli_fail("%s; using MEMTALLY_DIR=%s", trouble, root);
    return true;
}

/* With no run, the program may still ask for its figures, so its record is kept in memory. */
static bool start_recording(struct job *job)
{
    bool has_run = open_run_somewhere(job);
    setenv(RUNS_VARIABLE, has_run ? job->run : "/dev/null", 1);
    int error = launch_preload();
    job->preloaded = !error;
    if (error && has_run) {
        cli_fail("watching from outside only: cannot preload " LAUNCH_LIBRARY_NAME ": %s",
                 strerror(error));
    }
    return has_run;
}

static void mention_death(const char *run, const struct runs_status *status, void *context)
{
    struct job *job = context;
    if (status->state == RUNS_ENDED_BADLY && job->mentions < MAX_MENTIONS &&
        !runs_has_mark(run, RUNS_REPORTED)) {
        cli_fail("an earlier run of %s died unreported; see `memtally report %s`", status->title,
                 strrchr(run, '/') + 1);
        runs_mark(run, RUNS_REPORTED);
        job->mentions++;
    }
}

static void *keep_house(void *context)
{
    struct job *job = context;
    const char *bad_setting = runs_prune(NULL, job->quiet ? NULL : mention_death, job);
    if (bad_setting) {
        cli_fail("not pruning old runs: %s must be a whole number, not '%s'", bad_setting,
                 getenv(bad_setting));
    }
    return NULL;
}

/* Returns true, with its status, once the command has ended. As process 1, reaps orphans too. */
static bool reap(struct supervisor *supervisor, struct relay *relay, int *status)
{
    struct rusage usage;
    for (pid_t pid; (pid = wait4(-1, status, WNOHANG | WUNTRACED, &usage)) > 0;) {
        if (WIFSTOPPED(*status)) {
            if (pid == relay->command) {
                relay_stop_too(relay, WSTOPSIG(*status));
            }
            continue;
        }
        supervisor_reaped(supervisor, pid, *status, &usage);
        if (pid == relay->witness) {
            relay->witness = 0;
        } else if (pid == relay->command) {
            return true;
        }
    }
    return false;
}

/* Returns the command's wait status. */
static int supervise(struct job *job, pid_t command)
{
    launch_release_descriptors();
    struct relay relay;
    relay_open(&relay, command, *job->command);
    uint32_t obstacle =
        job->preloaded ? launch_obstacle_in_command(*job->command) : WATCH_PROCESS_UNHOOKED;
    supervisor_follow(job->supervisor, command, obstacle, relay.witness);
    supervisor_tick(job->supervisor);
    /* On a network file system this can take seconds, which the timeline must not miss. */
    pthread_t housekeeper;
    bool has_housekeeper = pthread_create(&housekeeper, NULL, keep_house, job) == 0;
    if (!has_housekeeper) {
        keep_house(job);
    }
    sigset_t all;
    sigfillset(&all);
    for (;;) {
        struct timespec wait = supervisor_tick(job->supervisor);
        siginfo_t signal;
        int status;
        int number = sigtimedwait(&all, &signal, &wait);
        if (number == SIGCHLD && reap(job->supervisor, &relay, &status)) {
            supervisor_finish(job->supervisor);
            relay_close(&relay);
            if (has_housekeeper) {
                pthread_join(housekeeper, NULL);
            }
            return status;
        }
        if (number > 0 && number != SIGCHLD) {
            relay_pass_on(&relay, &signal);
        }
    }
}

/* In a child, so that no trouble with the report can change how this process ends. */
static bool print_closing(const struct job *job)
{
    pid_t child = fork();
    if (child <= 0) {
        bool printed = cli_print_closing(job->run, job->quiet) && !ferror(stderr);
        if (child == 0) {
            _exit(!printed);
        }
        return printed;
    }
    int status;
    return waitpid(child, &status, 0) == child && status == 0;
}

static void bring_home(const struct job *job)
{
    char local[OS_PATH_BYTES];
    if (!runs_is_linked(job->run, local)) {
        return;
    }
    int error = runs_copy_back(job->run);
    if (error) {
        cli_fail("the run stays in %s: %s", local,
                 error == EBUSY ? "some of its processes are still running" : strerror(error));
    }
}

static int run_job(struct job *job)
{
    launch_prepare(&job->launch);
    if (!start_recording(job)) {
        return fail_to_start(*job->command, launch_exec(&job->launch, job->command));
    }
    char local[OS_PATH_BYTES];
    if (!job->quiet && runs_is_linked(job->run, local)) {
        cli_fail("recording in %s until the run ends", local);
    }
    pid_t command = launch_start(&job->launch, job->command);
    if (command < 0) {
        int error = errno;
        supervisor_close(job->supervisor);
        runs_remove(job->run);
        return fail_to_start(*job->command, error);
    }
    int status = supervise(job, command);
    launch_accept_signals(&job->launch);
    /* Whoever reads a pipeline's first lines has ended it on purpose, and shells keep quiet too. */
    bool cut_short = WIFSIGNALED(status) && WTERMSIG(status) == SIGPIPE;
    if (cut_short || print_closing(job)) {
        runs_mark(job->run, RUNS_REPORTED);
    }
    supervisor_close(job->supervisor);
    bring_home(job);
    return launch_end_like(status);
}

static int run(int count, char **arguments)
{
    static const struct option options[] = {{"quiet", no_argument, NULL, 'q'}, {0}};
    struct job job = {0};
    while (cli_next_option(count, arguments, "+q", options) != -1) {
        job.quiet = true;
    }
    if (optind == count) {
        return cli_wrong_usage("run needs a command");
    }
    job.command = arguments + optind;
    return run_job(&job);
}

const struct cli_command cli_run = {
    .name = "run",
    .summary = "Run a command, and account for its memory",
    .arguments = "[--quiet] -- COMMAND [ARG...]",
    .help = "Runs a command and all its processes, and ends as it did. After a bad end the report\n"
            "goes to stderr; after a good one, a few lines do.\n\n"
            "  -q, --quiet  say nothing unless the command ends badly\n\n"
            "Settings:\n"
            "  MEMTALLY_DIR        where runs are kept ($XDG_STATE_HOME/memtally)\n"
            "  MEMTALLY_KEEP_RUNS  how many finished runs to keep (100)\n"
            "  MEMTALLY_KEEP_MIB   how much disk they may take (1024)\n"
            "  MEMTALLY_LIVE_DIR   a local folder for live runs, if MEMTALLY_DIR is remote\n\n"
            "Example:\n  memtally run -- python train.py --epochs 3\n",
    .run = run,
};
