/* When there is time to look at processes page by page. A pass visits each of them once. */
#include "watch/survey.h"

#include <search.h>
#include <stdlib.h>

#define MOST_CREDIT_NS (40 * MILLISECOND_NS)
/* Only a pass that checks a guess may begin on this last part of the credit. */
#define RESERVED_CREDIT_NS (20 * MILLISECOND_NS)
#define MOST_AT_ONCE_NS (5 * MILLISECOND_NS)
#define LEAST_PAUSE_NS (15 * MILLISECOND_NS)
#define LEAST_ROUTINE_PAUSE_NS (100 * MILLISECOND_NS)
/* Between vfork and exec a child has its parent's very pages, which look like its own. */
#define LEAST_CHILD_AGE_NS (30 * MILLISECOND_NS)

/* Each is one part in so many of a core. Routine passes leave credit for sudden changes. */
enum { CREDIT_SHARE = 400, ROUTINE_SHARE = 600, SUDDEN_SHARE = 20 };
/* A survey is right to about one part in this many. */
enum { PRECISION = 64 };

bool survey_has_relatives(const struct tree *tree, const struct watched *process)
{
    for (size_t at = 0; at < tree->count; at++) {
        const struct watched *other = tree->processes[at];
        if (other != process && !other->ended && other->image == process->image) {
            return true;
        }
    }
    return false;
}

bool survey_is_possible(const struct supervisor *supervisor, const struct watched *process)
{
    return !process->dying && process->sample.monotonic_ns &&
           (!(process->entry->flags & WATCH_PROCESS_FORKED) ||
            supervisor->now_ns > process->entry->first_seen_ns + LEAST_CHILD_AGE_NS);
}

static bool differs_much(uint64_t now, uint64_t then)
{
    return bytes_max(now, then) - bytes_min(now, then) > bytes_max(4 * MIB, then / 4);
}

static bool has_changed_suddenly(const struct watched *process)
{
    const struct watch_sample *now = &process->sample;
    const struct watch_sample *then = &process->surveyed;
    /* Growth is not put down to idle buffers, which matters if they are large. */
    bool may_be_waking =
        now->idle_array_bytes + now->idle_heap_bytes > then->resident.anonymous_bytes / 2 &&
        differs_much(now->resident.anonymous_bytes, then->resident.anonymous_bytes);
    return may_be_waking || differs_much(now->array_bytes, then->array_bytes) ||
           differs_much(now->heap_bytes, then->heap_bytes) ||
           differs_much(now->resident.file_bytes, then->resident.file_bytes) ||
           differs_much(now->resident.shared_bytes, then->resident.shared_bytes) ||
           differs_much(parts_untouched_shared(now), parts_untouched_shared(then)) ||
           (!then->monotonic_ns && now->resident.anonymous_bytes > 4 * MIB);
}

static uint64_t untouched_in(const struct watch_sample *sample)
{
    return parts_allocated(sample) - sample->resident_array_bytes - sample->resident_heap_bytes;
}

/* Between surveys, growth is guessed to fill buffers that have room. It may lie elsewhere. */
static bool has_guessed_much(const struct watched *process)
{
    return bytes_over(process->most_untouched_bytes, untouched_in(&process->sample)) >
           bytes_max(4 * MIB, process->sample.resident.anonymous_bytes / PRECISION);
}

static bool is_pass_due(const struct supervisor *supervisor, uint64_t credit_ns)
{
    bool can_spare = credit_ns > RESERVED_CREDIT_NS;
    const struct survey *survey = &supervisor->survey;
    uint64_t pause_ns = supervisor->now_ns - survey->pass_ended_ns;
    if (can_spare &&
        pause_ns > bytes_max(LEAST_ROUTINE_PAUSE_NS, survey->pass_cost_ns * ROUTINE_SHARE)) {
        return true;
    }
    if (pause_ns < bytes_max(LEAST_PAUSE_NS, survey->pass_cost_ns * SUDDEN_SHARE)) {
        return false;
    }
    for (size_t at = 0; at < supervisor->tree.count; at++) {
        const struct watched *process = supervisor->tree.processes[at];
        if (survey_is_possible(supervisor, process) &&
            (has_guessed_much(process) || (can_spare && has_changed_suddenly(process)))) {
            return true;
        }
    }
    return false;
}

/* Room is idle once a guess that it was filling has proved wrong, until some of it does fill. */
static uint64_t idle_in(uint64_t untouched, uint64_t was_idle, uint64_t guessed, uint64_t found)
{
    uint64_t error = bytes_max(MIB, found / PRECISION);
    if (guessed > found + error) {
        return untouched;
    }
    return untouched + error < was_idle ? 0 : bytes_min(untouched, was_idle);
}

static void find_idle(const struct watch_sample *guess, struct watch_sample *found)
{
    /* Clamping leaves as many bytes as are untouched. */
    found->idle_array_bytes = found->idle_heap_bytes = FORMAT_UNKNOWN;
    parts_clamp(found);
    found->idle_array_bytes = idle_in(found->idle_array_bytes, guess->idle_array_bytes,
                                      guess->resident_array_bytes, found->resident_array_bytes);
    found->idle_heap_bytes = idle_in(found->idle_heap_bytes, guess->idle_heap_bytes,
                                     guess->resident_heap_bytes, found->resident_heap_bytes);
}

static void survey_process(struct supervisor *supervisor, struct watched *process)
{
    struct pagemap pagemap;
    struct watch_sample sample = process->sample;
    /* Also if it cannot be read, so that it is not tried again and again. */
    process->surveyed = sample;
    process->most_untouched_bytes = 0;
    if (!pagemap_open(&pagemap, process->entry->pid)) {
        return;
    }
    struct watch_files files = {.monotonic_ns = supervisor->now_ns,
                                .backed_bytes =
                                    sample.resident.file_bytes + sample.resident.shared_bytes};
    struct survey_filled filled = {0};
    survey_buffers(supervisor, process, &pagemap, &sample, &filled);
    survey_mappings(supervisor, process, &pagemap, &sample, &filled, &files);
    pagemap_close(&pagemap);
    if (pagemap.failed) {
        return;
    }
    process->has_next_share = true;
    copies_settle(process, &sample);
    find_idle(&process->sample, &sample);
    process->surveyed = process->sample = sample;
    process->most_untouched_bytes = untouched_in(&sample);
    sample_publish(process);
    if (!records_mark_event(process->record, FORMAT_MARK_EXIT)) {
        PUBLISH(process->entry, files, files);
    }
}

/* Shares from different passes might count a page twice, so they all change together. */
static void end_pass(struct supervisor *supervisor)
{
    struct survey *survey = &supervisor->survey;
    for (size_t at = 0; at < supervisor->tree.count; at++) {
        struct watched *process = supervisor->tree.processes[at];
        if (process->has_next_share) {
            process->share = process->next_share;
        }
        process->has_next_share = false;
    }
    tdestroy(survey->objects, free);
    survey->objects = NULL;
    survey->object_count = 0;
    survey->last_serial = 0;
    survey->pass_ended_ns = supervisor->now_ns;
}

void survey_continue(struct supervisor *supervisor)
{
    struct survey *survey = &supervisor->survey;
    const struct tree *tree = &supervisor->tree;
    for (size_t at = 0; at < tree->count; at++) {
        struct watched *process = tree->processes[at];
        process->most_untouched_bytes =
            bytes_max(process->most_untouched_bytes, untouched_in(&process->sample));
    }
    /* This is when the time spent so far will have been earned. */
    survey->paid_off_ns = bytes_max(survey->paid_off_ns, supervisor->now_ns);
    uint64_t credit_ns =
        bytes_over(MOST_CREDIT_NS, (survey->paid_off_ns - supervisor->now_ns) / CREDIT_SHARE);
    if (!credit_ns || (!survey->last_serial && !is_pass_due(supervisor, credit_ns))) {
        return;
    }
    if (!survey->last_serial) {
        survey->done_serial = survey->pass_cost_ns = 0;
        survey->last_serial = tree->serial;
    }
    uint64_t began_ns = watch_cpu_ns();
    uint64_t spent_ns = 0;
    size_t at = 0;
    for (; at < tree->count && tree->processes[at]->entry->serial <= survey->last_serial; at++) {
        struct watched *process = tree->processes[at];
        if (process->entry->serial <= survey->done_serial ||
            !survey_is_possible(supervisor, process)) {
            continue;
        }
        if (spent_ns >= bytes_min(credit_ns, MOST_AT_ONCE_NS)) {
            break;
        }
        survey_process(supervisor, process);
        survey->done_serial = process->entry->serial;
        spent_ns = watch_cpu_ns() - began_ns;
    }
    survey->pass_cost_ns += spent_ns;
    survey->paid_off_ns += spent_ns * CREDIT_SHARE;
    supervisor->cpu_ns += spent_ns;
    if (at == tree->count || tree->processes[at]->entry->serial > survey->last_serial) {
        end_pass(supervisor);
    }
}
