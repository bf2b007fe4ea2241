/* Dropping finished processes, so that a run's size does not grow with its length. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "watch/internal.h"

enum { MAX_FINISHED = 32 };

/* Time for a parent to say how its child ended. */
#define GRACE_NS SECOND_NS
#define TRIVIAL_RESIDENT_BYTES (16 * MIB)
#define TRIVIAL_BLOCK_BYTES (4 * MIB)

/* The lowest goes first. */
enum interest { TRIVIAL, ORDINARY, HAS_EVENTS, ENDED_BADLY, KILLED_FOR_MEMORY };

static bool has_events(const struct format_header *record)
{
    for (uint32_t at = 0; record && at < record->section_count && at < FORMAT_MAX_SECTIONS; at++) {
        if (record->sections[at].type == FORMAT_SECTION_OBSERVER) {
            return true;
        }
    }
    return false;
}

bool retire_is_trivial(const struct format_header *record)
{
    if (!record) {
        return true;
    }
    const struct format_mark *blocks = record->marks[FORMAT_MARK_BLOCK_PEAK];
    return !records_mark_event(record, FORMAT_MARK_ARRAY_PEAK) &&
           !records_mark_event(record, FORMAT_MARK_FAILURE) && !has_events(record) &&
           bytes_max(blocks[0].bytes, blocks[1].bytes) < TRIVIAL_BLOCK_BYTES;
}

static uint64_t peak_of(const struct watched *process)
{
    const struct watch_process *entry = process->entry;
    uint64_t sampled = parts_resident(&PUBLISHED(entry, peak)->resident);
    return entry->flags & WATCH_PROCESS_INHERITED_PEAK
               ? sampled
               : bytes_max_known(sampled, entry->ending.peak_resident_bytes);
}

/* A fork that was on its way to exec is as large as its parent, but has added nothing. */
static bool is_small(const struct watched *process)
{
    bool is_copy = process->record ? process->record->flags & FORMAT_FORKED
                                   : process->entry->flags & WATCH_PROCESS_FORKED;
    /* Copying a parent's pages does not raise resident memory, so the peak may precede it. */
    uint64_t private_bytes = bytes_max(PUBLISHED(process->entry, peak)->private_bytes,
                                       PUBLISHED(process->entry, last)->private_bytes);
    if (is_copy && PUBLISHED(process->entry, last)->private_is_stale) {
        return false;
    }
    return (is_copy ? private_bytes : peak_of(process)) < TRIVIAL_RESIDENT_BYTES;
}

static enum interest interest_of(const struct watched *process)
{
    const struct watch_ending *ending = &process->entry->ending;
    /* These are how programs are asked to stop. */
    bool crashed = ending->how == WATCH_SIGNALLED && ending->code != SIGPIPE &&
                   ending->code != SIGTERM && ending->code != SIGINT && ending->code != SIGHUP;
    if (ending->log == WATCH_LOG_OOM_KILLED ||
        (ending->cgroup_oom_kills && ending->cgroup_oom_kills != FORMAT_UNKNOWN)) {
        return KILLED_FOR_MEMORY;
    }
    if (crashed || records_mark_event(process->record, FORMAT_MARK_FAILURE)) {
        return ENDED_BADLY;
    }
    if (has_events(process->record)) {
        return HAS_EVENTS;
    }
    return retire_is_trivial(process->record) && is_small(process) ? TRIVIAL : ORDINARY;
}

static void retire(struct supervisor *supervisor, size_t at)
{
    struct tree *tree = &supervisor->tree;
    struct watch_header *header = supervisor->header;
    struct watched *process = tree->processes[at];
    header->retired_with_events += has_events(process->record);
    records_unmap(process);
    records_delete(&supervisor->records, process->entry->record);
    process->entry->serial = 0;
    header->retired_count++;
    header->retired_peak_bytes = bytes_max(header->retired_peak_bytes, peak_of(process));
    for (size_t other = 0; other < tree->count; other++) {
        struct watch_process *parent = tree->processes[other]->entry;
        if (parent->pid == process->entry->parent_pid) {
            parent->retired_peak_bytes = bytes_max(parent->retired_peak_bytes, peak_of(process));
        }
    }
    free(process);
    tree->count--;
    memmove(&tree->processes[at], &tree->processes[at + 1],
            (tree->count - at) * sizeof *tree->processes);
}

static bool is_less_interesting(const struct watched *process, const struct watched *than)
{
    enum interest interest = interest_of(process);
    enum interest other = interest_of(than);
    return interest != other ? interest < other : peak_of(process) < peak_of(than);
}

void retire_finished(struct supervisor *supervisor, bool at_end)
{
    struct tree *tree = &supervisor->tree;
    for (;;) {
        size_t finished = 0;
        size_t unexplained = 0;
        size_t least = SIZE_MAX;
        for (size_t at = 0; at < tree->count; at++) {
            const struct watched *process = tree->processes[at];
            const struct watch_ending *ending = &process->entry->ending;
            if (!process->ended || process == supervisor->command ||
                !(process->record || process->has_no_record)) {
                continue;
            }
            if (!at_end && ending->how == WATCH_GONE &&
                supervisor->now_ns < ending->monotonic_ns + GRACE_NS &&
                ++unexplained <= MAX_FINISHED) {
                continue;
            }
            finished++;
            if (least == SIZE_MAX || is_less_interesting(process, tree->processes[least])) {
                least = at;
            }
        }
        if (least == SIZE_MAX) {
            return;
        }
        enum interest interest = interest_of(tree->processes[least]);
        if (interest != TRIVIAL && finished <= MAX_FINISHED) {
            return;
        }
        retire(supervisor, least);
    }
}
