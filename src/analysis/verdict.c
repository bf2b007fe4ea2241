/* Whether running out of memory is what ended a process, and a run. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/analysis.h"
#include "os/limits.h"
#include "support/memory.h"
#include "text/text.h"
#include "watch/parts.h"

/* Launchers give their other workers half a minute to stop. */
#define AFTERMATH_NS (UINT64_C(60) * 1000 * 1000 * 1000)
#define SAME_MOMENT_NS (UINT64_C(1000) * 1000 * 1000)
enum { SHELL_STATUS_FOR_SIGKILL = 128 + SIGKILL, FULL_SHM_BYTES = 1 << 20 };

#define TESTIFY(verdict, ...)                                                                      \
    (*APPEND((verdict)->evidence, (verdict)->evidence_count) = must_format(__VA_ARGS__))

/* One process, and what is known of its last moments. */
struct inquest {
    const struct analysis *analysis;
    const struct analysis_process *process;
    struct job_verdict *verdict;
    /* NULL unless the supervisor saw them. */
    const struct watch_ending *ending;
    /* The tightest limit of those that kill. */
    struct watch_limit limit;
    uint64_t job_bytes;
};

char *job_phrase_limit(const struct watch_limit *limit)
{
    static const char *const names[] = {
        [OS_LIMIT_UNKNOWN] = "a limit",
        [OS_LIMIT_MACHINE] = "the machine's memory",
        [OS_LIMIT_CGROUP_V1] = "the cgroup's limit",
        [OS_LIMIT_CGROUP_V2] = "the cgroup's limit",
        [OS_LIMIT_ADDRESS_SPACE] = "the address-space limit",
        [OS_LIMIT_DATA] = "the data limit",
        [OS_LIMIT_COMMIT] = "the machine's commit limit",
    };
    char size[TEXT_SIZE_BYTES];
    const char *name = names[limit->kind < COUNT_OF(names) ? limit->kind : OS_LIMIT_UNKNOWN];
    text_size(limit->limit_bytes, size);
    return limit->kind == OS_LIMIT_MACHINE ? must_format("%s of %s", name, size)
                                           : must_format("%s of %s (%s)", name, size, limit->where);
}

static bool is_known(const struct watch_limit *limit)
{
    return limit->kind != OS_LIMIT_UNKNOWN && limit->remaining_bytes <= limit->limit_bytes;
}

static bool is_near(const struct watch_limit *limit)
{
    return is_known(limit) && limit->remaining_bytes <= limit->limit_bytes / 10;
}

static bool kills(const struct watch_limit *limit)
{
    return limit->kind == OS_LIMIT_MACHINE || limit->kind == OS_LIMIT_CGROUP_V1 ||
           limit->kind == OS_LIMIT_CGROUP_V2;
}

static void testify_to_limit(struct job_verdict *verdict, const struct watch_limit *limit)
{
    char size[TEXT_SIZE_BYTES];
    if (limit->partial) {
        TESTIFY(verdict, "The cgroup could not be read, so its limit is unknown.");
    }
    if (is_known(limit) && (!limit->partial || is_near(limit))) {
        char *phrase = job_phrase_limit(limit);
        TESTIFY(verdict, "When last measured, %s was left of %s.",
                text_size(limit->remaining_bytes, size), phrase);
        free(phrase);
    }
}

static bool has_risen(uint64_t kills)
{
    return kills && kills != FORMAT_UNKNOWN;
}

static bool may_have_been_killed(const struct analysis_process *process)
{
    return process->end.signal == SIGKILL || process->end.how == ANALYSIS_VANISHED;
}

static uint64_t size_of(const struct analysis_process *process)
{
    return process->host.peak_resident_bytes == FORMAT_UNKNOWN ? 0
                                                               : process->host.peak_resident_bytes;
}

/* A launcher kills the other workers as soon as one dies, and the kernel picks the largest. */
static bool is_outranked(const struct inquest *inquest, uint64_t kills)
{
    const struct analysis_process *process = inquest->process;
    for (size_t at = 0; at < inquest->analysis->process_count && kills; at++) {
        const struct analysis_process *other = &inquest->analysis->processes[at];
        uint64_t apart_ns = bytes_max(other->end.monotonic_ns, process->end.monotonic_ns) -
                            bytes_min(other->end.monotonic_ns, process->end.monotonic_ns);
        kills -= other->watched && may_have_been_killed(other) && apart_ns < SAME_MOMENT_NS &&
                 has_risen(other->watched->ending.system_oom_kills) &&
                 size_of(other) > size_of(process);
    }
    return !kills;
}

/* A count names nobody. It points at a job that was large enough to be the one picked. */
static enum job_oom judge_counted_kill(const struct inquest *inquest)
{
    const struct watch_ending *ending = inquest->ending;
    bool in_cgroup = has_risen(ending->cgroup_oom_kills);
    TESTIFY(inquest->verdict, "The kernel counted an OOM kill %s as the process died.",
            in_cgroup ? "in its cgroup" : "on the machine");
    uint64_t limit_bytes = inquest->limit.limit_bytes;
    if (is_outranked(inquest, in_cgroup ? ending->cgroup_oom_kills : ending->system_oom_kills)) {
        TESTIFY(inquest->verdict, "A larger process died at the same moment.");
        return JOB_OOM_UNKNOWN;
    }
    if (in_cgroup && inquest->job_bytes >= limit_bytes / 4) {
        return JOB_OOM_CONFIRMED;
    }
    if (inquest->job_bytes >= limit_bytes / 10 ||
        (inquest->limit.partial && ending->cgroup_oom_kills == FORMAT_UNKNOWN)) {
        return JOB_OOM_LIKELY;
    }
    TESTIFY(inquest->verdict, "The job was small, so the victim may have been another process.");
    return JOB_OOM_UNKNOWN;
}

static enum job_oom judge_kill(const struct inquest *inquest)
{
    struct job_verdict *verdict = inquest->verdict;
    const struct analysis_process *process = inquest->process;
    const struct watch_ending *ending = inquest->ending;
    if (!ending) {
        TESTIFY(verdict, inquest->analysis->job.watch
                             ? "Nobody saw the end: the supervisor died too, as it does when a "
                               "whole container or job is killed."
                             : "Nobody saw the end, since the process had no supervisor.");
    }
    enum watch_log log = process->watched ? process->watched->ending.log : WATCH_LOG_UNREADABLE;
    if (log == WATCH_LOG_OOM_KILLED) {
        TESTIFY(verdict, "The kernel's log says that its OOM killer chose process %" PRIu32 ".",
                process->pid);
        return JOB_OOM_CONFIRMED;
    }
    bool near = is_near(&inquest->limit);
    if (!ending || (ending->cgroup_oom_kills & ending->system_oom_kills) == FORMAT_UNKNOWN) {
        if (ending) {
            TESTIFY(verdict, "The kernel's counts of OOM kills could not be read.");
        }
        return near && inquest->job_bytes >= inquest->limit.limit_bytes / 10 ? JOB_OOM_LIKELY
                                                                             : JOB_OOM_UNKNOWN;
    }
    if (log == WATCH_LOG_SILENT) {
        TESTIFY(verdict, "The kernel's log says that its OOM killer chose another process.");
        return JOB_OOM_NO;
    }
    if (has_risen(ending->cgroup_oom_kills) || has_risen(ending->system_oom_kills)) {
        return judge_counted_kill(inquest);
    }
    TESTIFY(verdict, "The kernel counted no OOM kill when the process died.");
    if (near && inquest->job_bytes >= inquest->limit.limit_bytes / 4) {
        TESTIFY(verdict,
                "Memory was short, and a scheduler or daemon may have killed it for that.");
        return JOB_OOM_UNKNOWN;
    }
    return JOB_OOM_NO;
}

static uint64_t mapped_in_shm(const struct analysis_process *process)
{
    uint64_t bytes = 0;
    for (uint32_t at = 0; at < process->host.files.count; at++) {
        const struct watch_file *file = &process->host.files.files[at];
        bytes += strncmp(file->path, "/dev/shm/", 9) == 0 ? file->mapped_bytes : 0;
    }
    return bytes;
}

/* The dead process's files are often gone, and their space free again, before anyone looks. */
static enum job_oom judge_bus_error(const struct inquest *inquest)
{
    const struct watch_ending *ending = inquest->ending;
    if (!ending || ending->shm_bytes == FORMAT_UNKNOWN) {
        return JOB_OOM_UNKNOWN;
    }
    char size[TEXT_SIZE_BYTES];
    char left[TEXT_SIZE_BYTES];
    text_size(ending->shm_bytes, size);
    text_size(ending->shm_free_bytes, left);
    bool was_full = ending->shm_free_bytes < bytes_min(FULL_SHM_BYTES, ending->shm_bytes / 10);
    if (!was_full && mapped_in_shm(inquest->process) <= ending->shm_free_bytes &&
        job_unsampled_growth(inquest->analysis, inquest->process) < ending->shm_free_bytes / 2) {
        TESTIFY(inquest->verdict, "/dev/shm had %s free, so the SIGBUS had another cause.", left);
        return JOB_OOM_NO;
    }
    TESTIFY(inquest->verdict,
            "/dev/shm was full: %s of its %s was left when last measured, and writing to shared "
            "memory that does not fit raises SIGBUS. Enlarge it (docker run --shm-size).",
            left, size);
    return JOB_OOM_LIKELY;
}

/* A limit of the process's own refuses what does not fit, even if another has less room. */
static struct watch_limit limit_at_failure(const struct analysis_process *process)
{
    struct watch_limit shared =
        process->watched ? process->watched->before_failure_limit : (struct watch_limit){0};
    const struct format_mark *mark =
        process->file ? &process->file->record.marks[FORMAT_MARK_FAILURE] : NULL;
    const char *where = mark ? os_process_limit_where(mark->limit_kind) : NULL;
    if (!where || (is_known(&shared) &&
                   mark->remaining_bytes > bytes_max(mark->bytes, shared.remaining_bytes))) {
        return shared;
    }
    struct watch_limit own = {.monotonic_ns = mark->monotonic_ns,
                              .remaining_bytes = mark->remaining_bytes,
                              .limit_bytes = mark->limit_bytes,
                              .kind = mark->limit_kind};
    snprintf(own.where, sizeof own.where, "%s", where);
    return own;
}

static enum job_oom judge_failure(const struct inquest *inquest)
{
    const struct analysis_failure *failure = &inquest->process->failure;
    char size[TEXT_SIZE_BYTES];
    uint32_t flags = inquest->process->file ? inquest->process->file->record.flags : 0;
    bool was_handled = flags & FORMAT_NO_UNCAUGHT_ERROR;
    const char *outcome = "went on for a while";
    if (failure->fatal) {
        outcome = was_handled ? "handled that, but gave up soon after" : "did not recover";
    } else if (flags & FORMAT_UNRELATED_ERROR) {
        outcome = "ended with an exception that does not mention memory";
    }
    TESTIFY(inquest->verdict, "An allocation of %s failed on %s, and the process %s.",
            failure->bytes == FORMAT_UNKNOWN ? "unknown size" : text_size(failure->bytes, size),
            failure->device, outcome);
    if (parts_is_host_device(failure->device)) {
        inquest->verdict->limit = limit_at_failure(inquest->process);
        testify_to_limit(inquest->verdict, &inquest->verdict->limit);
    }
    if (!failure->fatal) {
        return JOB_OOM_UNKNOWN;
    }
    return was_handled ? JOB_OOM_LIKELY : JOB_OOM_CONFIRMED;
}

static enum job_oom judge_process(const struct inquest *inquest)
{
    const struct analysis_process *process = inquest->process;
    const struct analysis_end *end = &process->end;
    if (end->how == ANALYSIS_RUNNING) {
        return JOB_OOM_UNKNOWN;
    }
    if (!analysis_ended_badly(end)) {
        /* With no parent to hear the status, an exit after an uncaught error looks the same. */
        return end->status < 0 && process->failure.count ? JOB_OOM_UNKNOWN : JOB_OOM_NO;
    }
    if (process->failure.fatal) {
        return judge_failure(inquest);
    }
    if (may_have_been_killed(process)) {
        enum job_oom oom = judge_kill(inquest);
        testify_to_limit(inquest->verdict, &inquest->limit);
        return oom;
    }
    if (end->signal == SIGBUS) {
        return judge_bus_error(inquest);
    }
    if (end->signal == SIGINT || end->signal == SIGPIPE || end->signal == SIGHUP) {
        return JOB_OOM_NO;
    }
    if (process->failure.count && end->signal != SIGTERM) {
        return judge_failure(inquest);
    }
    /* Small requests fail unseen, and earlyoom and Slurm begin with SIGTERM. */
    const struct watch_limit *limit = inquest->analysis->job.limit;
    if (limit && is_near(limit) && kills(limit) == (end->signal == SIGTERM) &&
        process == inquest->analysis->job.command) {
        testify_to_limit(inquest->verdict, limit);
        return kills(limit) ? JOB_OOM_UNKNOWN : JOB_OOM_LIKELY;
    }
    return JOB_OOM_NO;
}

/* With no ending to go by, the run is taken to have gone on as in its last two samples. */
static void recall_last_moments(struct inquest *inquest, const struct reader_watch *watch)
{
    if (kills(&watch->limit)) {
        inquest->limit = watch->limit;
    }
    if (watch->point_count >= 2) {
        const struct watch_point *last = &watch->points[watch->point_count - 1];
        uint64_t step = bytes_over(last->resident_bytes, last[-1].resident_bytes);
        inquest->job_bytes = last->resident_bytes;
        inquest->limit.remaining_bytes =
            bytes_over(bytes_min(inquest->limit.remaining_bytes, last->remaining_bytes), step);
    }
}

static void hold_inquest(const struct analysis *analysis, struct analysis_process *process)
{
    struct inquest inquest = {analysis, process, &process->verdict,
                              .limit.limit_bytes = FORMAT_UNKNOWN};
    const struct watch_ending *ending = process->watched ? &process->watched->ending : NULL;
    if (ending && ending->how != WATCH_RUNNING && ending->tree_resident_bytes != FORMAT_UNKNOWN) {
        uint64_t growth = job_unsampled_growth(analysis, process);
        inquest.ending = ending;
        inquest.limit = ending->limit;
        inquest.limit.remaining_bytes = bytes_over(ending->limit.remaining_bytes, growth);
        inquest.job_bytes = ending->tree_resident_bytes + growth;
    } else if (analysis->job.watch) {
        recall_last_moments(&inquest, analysis->job.watch);
    }
    process->verdict.oom = judge_process(&inquest);
}

static bool is_better_suspect(const struct analysis_process *process,
                              const struct analysis_process *than)
{
    if (process->verdict.oom != than->verdict.oom) {
        return process->verdict.oom > than->verdict.oom;
    }
    return size_of(process) > size_of(than);
}

/* The process whose death says most, if any says something. */
static const struct analysis_process *find_victim(const struct analysis *analysis)
{
    const struct analysis_process *victim = analysis->job.command;
    for (size_t at = 0; at < analysis->process_count; at++) {
        const struct analysis_process *process = &analysis->processes[at];
        bool passed_on_kill = process->end.signal == SIGKILL && victim == analysis->job.command &&
                              analysis->end.status > 0 && victim &&
                              victim->verdict.oom == JOB_OOM_NO;
        if (passed_on_kill || (process->verdict.oom >= JOB_OOM_LIKELY &&
                               (!victim || is_better_suspect(process, victim)))) {
            victim = process;
        }
    }
    return victim;
}

/* What a worker's death means for the run, which may have outlived it. */
static enum job_oom pass_up(const struct analysis *analysis, const struct analysis_process *worker)
{
    const struct analysis_end *end = &analysis->end;
    if (!analysis_ended_badly(end)) {
        return end->how == ANALYSIS_RUNNING ? JOB_OOM_UNKNOWN : JOB_OOM_NO;
    }
    if (bytes_over(end->monotonic_ns, worker->end.monotonic_ns) > AFTERMATH_NS &&
        end->monotonic_ns != FORMAT_UNKNOWN) {
        return worker->verdict.oom == JOB_OOM_NO ? JOB_OOM_NO : JOB_OOM_UNKNOWN;
    }
    const struct analysis_process *command = analysis->job.command;
    bool killed_by_another =
        end->signal == SIGKILL && command && command->verdict.oom == JOB_OOM_NO;
    return killed_by_another && worker->verdict.oom == JOB_OOM_CONFIRMED ? JOB_OOM_LIKELY
                                                                         : worker->verdict.oom;
}

void job_judge(struct analysis *analysis)
{
    for (size_t at = 0; at < analysis->process_count; at++) {
        hold_inquest(analysis, &analysis->processes[at]);
    }
    struct job *job = &analysis->job;
    const struct analysis_process *victim = job->victim = find_victim(analysis);
    if (!victim) {
        job->verdict.oom = JOB_OOM_UNKNOWN;
        return;
    }
    if (victim->failure.fatal && is_known(&victim->verdict.limit) &&
        analysis_ended_badly(&analysis->end)) {
        job->limit = &victim->verdict.limit;
    }
    job->verdict.oom = victim == job->command ? victim->verdict.oom : pass_up(analysis, victim);
    if (victim != job->command) {
        const char *what = victim->verdict.oom == JOB_OOM_CONFIRMED ? "ran out of memory"
                           : victim->verdict.oom == JOB_OOM_LIKELY  ? "probably ran out of memory"
                                                                    : "was killed";
        TESTIFY(&job->verdict, "Process %" PRIu32 " (%s) %s.", victim->pid, victim->title, what);
    }
    for (size_t at = 0; at < victim->verdict.evidence_count; at++) {
        TESTIFY(&job->verdict, "%s", victim->verdict.evidence[at]);
    }
    if (victim == job->command && analysis->end.status == SHELL_STATUS_FOR_SIGKILL && job->watch &&
        has_risen(job->watch->cgroup_oom_kills) && job->verdict.oom == JOB_OOM_NO) {
        job->verdict.oom = JOB_OOM_UNKNOWN;
        TESTIFY(&job->verdict, "Status 137 is how a shell reports a killed child, and the kernel "
                               "counted an OOM kill in the cgroup during the run.");
    }
}
