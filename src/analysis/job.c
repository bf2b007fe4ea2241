/* Joins the supervisor's view of a run to its records. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/analysis.h"
#include "support/memory.h"
#include "watch/parts.h"

/* A smaller helper that cannot be hooked hides nothing worth a gap. */
enum { NOTABLE_BYTES = 16 << 20 };

const char *job_oom_name(enum job_oom oom)
{
    static const char *const names[] = {"no", "unknown", "likely", "confirmed"};
    return names[oom];
}

const char *job_part_name(enum job_part part)
{
    static const char *const names[] = {"arrays", "heap", "mapped_files", "shared", "unexplained"};
    return names[part];
}

/* `process->end` is what its record says, if it has one. */
static struct analysis_end end_of(const struct analysis_process *process, uint64_t now_ns)
{
    const struct reader_watched *watched = process->watched;
    const struct watch_ending *ending = &watched->ending;
    if (ending->how == WATCH_EXITED) {
        return (struct analysis_end){ANALYSIS_EXIT, 0, (int)ending->code, ending->monotonic_ns};
    }
    if (ending->how == WATCH_SIGNALLED) {
        return (struct analysis_end){ANALYSIS_SIGNAL, (int)ending->code, -1, ending->monotonic_ns};
    }
    if (watched->alive) {
        return (struct analysis_end){ANALYSIS_RUNNING, 0, -1, now_ns};
    }
    if (process->file && process->end.how != ANALYSIS_VANISHED) {
        return process->end;
    }
    uint64_t last_seen_ns = bytes_max(watched->last.monotonic_ns, watched->first_seen_ns);
    return (struct analysis_end){ANALYSIS_VANISHED, 0, -1,
                                 ending->how == WATCH_GONE ? ending->monotonic_ns : last_seen_ns};
}

/* The supervisor may have died before it saw a process's newest record. */
static struct analysis_process *find_recorded(struct analysis *analysis,
                                              const struct reader_watched *watched)
{
    for (size_t at = 0; at < analysis->process_count; at++) {
        struct analysis_process *process = &analysis->processes[at];
        if (process->file && !process->watched &&
            (strcmp(basename(process->file->path), watched->record) == 0 ||
             (process->pid == watched->pid &&
              process->file->record.identity.start_ticks == watched->start_ticks))) {
            return process;
        }
    }
    return NULL;
}

static bool any_running(const struct analysis *analysis)
{
    for (size_t at = 0; at < analysis->process_count; at++) {
        if (analysis->processes[at].end.how == ANALYSIS_RUNNING) {
            return true;
        }
    }
    return false;
}

void job_add_processes(struct analysis *analysis)
{
    struct job *job = &analysis->job;
    const struct reader_watch *watch = analysis->run->watch;
    job->command = analysis->process_count ? analysis->processes : NULL;
    if (!watch || watch->error[0]) {
        return;
    }
    job->watch = watch;
    size_t command = SIZE_MAX;
    for (size_t at = 0; at < watch->process_count; at++) {
        const struct reader_watched *watched = &watch->processes[at];
        struct analysis_process *process = find_recorded(analysis, watched);
        if (!process) {
            process = APPEND(analysis->processes, analysis->process_count);
            process->title = watched->title;
        }
        process->pid = watched->pid;
        process->parent_pid = watched->parent_pid ? watched->parent_pid : process->parent_pid;
        process->watched = watched;
        process->end = end_of(process, analysis->run->read_ns);
        if (watched->flags & WATCH_PROCESS_COMMAND) {
            command = (size_t)(process - analysis->processes);
        }
    }
    job->command = command == SIZE_MAX ? NULL : &analysis->processes[command];
    if (job->command) {
        analysis->end = job->command->end;
    } else if (watch->live || any_running(analysis)) {
        analysis->end = (struct analysis_end){ANALYSIS_RUNNING, 0, -1, analysis->run->read_ns};
    }
    /* A process that called start() has a record from before its supervisor came. */
    if (!(watch->flags & WATCH_ATTACHED) || !analysis->title) {
        analysis->title = job->command ? job->command->title : watch->identity.title;
        analysis->start_wall_ns = watch->identity.wall_ns;
        analysis->start_monotonic_ns = watch->identity.monotonic_ns;
    }
}

static void note_if_unhooked(struct analysis *analysis, const struct analysis_process *process)
{
    uint32_t flags = process->watched ? process->watched->flags : 0;
    const char *reason = flags & WATCH_PROCESS_STATIC       ? "is statically linked"
                         : flags & WATCH_PROCESS_PRIVILEGED ? "runs with other privileges"
                         : flags & WATCH_PROCESS_UNHOOKED   ? "ran without memtally's library"
                                                            : NULL;
    uint64_t peak = process->host.peak_resident_bytes;
    if (reason && !process->file &&
        (process == analysis->job.command || (peak != FORMAT_UNKNOWN && peak >= NOTABLE_BYTES))) {
        analysis_add_gap(analysis, "%s %s, so its buffers are not listed.",
                         *process->title ? process->title : "A process", reason);
    }
}

static void note_gaps(struct analysis *analysis)
{
    const struct reader_watch *watch = analysis->run->watch;
    if (watch && watch->error[0]) {
        analysis_add_gap(analysis, "The file " WATCH_FILE_NAME " %s, so the timeline is missing.",
                         watch->error);
    }
    if (watch && watch->flags & WATCH_OVERFLOWED) {
        analysis_add_gap(analysis,
                         "Some processes are missing from the timeline: there were over %d at "
                         "once, or the disk was full.",
                         WATCH_MAX_PROCESSES);
    }
    for (size_t at = 0; at < analysis->process_count; at++) {
        note_if_unhooked(analysis, &analysis->processes[at]);
    }
}

/* The most that a process is known to have held, with the shared memory that it had not touched. */
static uint64_t most_held(const struct job_host *host)
{
    return host->untouched_shared_bytes == FORMAT_UNKNOWN
               ? host->peak_resident_bytes
               : bytes_max(host->peak_resident_bytes,
                           host->resident_bytes + host->untouched_shared_bytes);
}

/* No estimate may exceed this, which is what all processes would hold if they peaked together. */
static uint64_t sum_of_peaks(const struct analysis *analysis)
{
    const struct reader_watch *watch = analysis->job.watch;
    uint64_t sum = watch && watch->retired_count ? FORMAT_UNKNOWN : 0;
    for (size_t at = 0; at < analysis->process_count; at++) {
        if (__builtin_add_overflow(sum, most_held(&analysis->processes[at].host), &sum)) {
            return FORMAT_UNKNOWN;
        }
    }
    return sum;
}

/* The kernel remembers each process's own peak, which may have come between two samples. */
static void find_peak(struct analysis *analysis)
{
    struct job *job = &analysis->job;
    uint64_t peak = job->watch && job->watch->peak.monotonic_ns ? job->watch->peak.resident_bytes
                                                                : FORMAT_UNKNOWN;
    for (size_t at = 0; at < analysis->process_count; at++) {
        const struct analysis_process *process = &analysis->processes[at];
        /* At another moment, resident memory is too rough a guess to add anything to. */
        peak = bytes_max_known(peak, process->at == ANALYSIS_AT_PEAK
                                         ? process->host.peak_resident_bytes
                                         : most_held(&process->host));
        uint64_t growth = job_unsampled_growth(analysis, process);
        if (growth && process->host.untouched_shared_bytes != FORMAT_UNKNOWN) {
            /* Touching shared memory that was counted already adds nothing. */
            growth = bytes_over(growth, bytes_over(parts_untouched_shared(&process->watched->last),
                                                   process->host.untouched_shared_bytes));
        }
        if (growth && process->watched->ending.tree_resident_bytes != FORMAT_UNKNOWN) {
            uint64_t estimate = process->watched->ending.tree_resident_bytes + growth;
            peak = bytes_max_known(peak, bytes_min(estimate, sum_of_peaks(analysis)));
        }
    }
    job->peak_resident_bytes = job->watch || analysis->process_count == 1 ? peak : FORMAT_UNKNOWN;
}

void job_finish(struct analysis *analysis)
{
    struct job *job = &analysis->job;
    for (size_t at = 0; at < analysis->process_count; at++) {
        job_break_down(analysis, &analysis->processes[at]);
    }
    find_peak(analysis);
    job->limit = job->watch && job->watch->limit.monotonic_ns ? &job->watch->limit : NULL;
    job_judge(analysis);
    note_gaps(analysis);
}

bool job_needs_attention(const struct analysis *analysis)
{
    const struct analysis_process *victim = analysis->job.victim;
    return analysis_ended_badly(&analysis->end) ||
           (victim && victim->verdict.oom >= JOB_OOM_LIKELY);
}

static void free_verdict(struct job_verdict *verdict)
{
    for (size_t at = 0; at < verdict->evidence_count; at++) {
        free(verdict->evidence[at]);
    }
    free(verdict->evidence);
}

void job_free(struct analysis *analysis)
{
    free_verdict(&analysis->job.verdict);
    for (size_t at = 0; at < analysis->process_count; at++) {
        free_verdict(&analysis->processes[at].verdict);
    }
}
