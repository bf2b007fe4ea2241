/*
 * Private memory between surveys. Copying an inherited page leaves resident memory as it was, but
 * takes a page fault. So faults bound what may have been copied, and a few probes say what was.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "watch/survey.h"

#define MOST_CREDIT_NS (50 * MILLISECOND_NS)
#define LEAST_STRIDE_BYTES (MIB / 4)

enum { CREDIT_SHARE = 2000, PROBES = 160, MAX_WINDOWS = 256, MAX_PROBES = 2048, WINDOW_PAGES = 8 };

/* Places that had pages in common with a relative. Each stands for `stride` bytes. */
struct panel {
    /* When it was drawn: the process's common bytes, and how many of them the windows showed. */
    uint64_t common_bytes;
    uint64_t shown_bytes;
    size_t count;
    struct {
        uint64_t address;
        uint64_t stride;
    } windows[MAX_WINDOWS];
};

static uint64_t common_in(const struct watch_sample *sample)
{
    return bytes_over(sample->resident.anonymous_bytes, sample->private_bytes);
}

/* More doubt than this calls for a check, and twice as much makes the figure stale. */
static bool exceeds(const struct watch_sample *sample, uint64_t doubt_bytes, unsigned times)
{
    return bytes_min(doubt_bytes, common_in(sample)) >
           times * bytes_max(4 * MIB, sample->private_bytes / 16);
}

static void add_doubt(struct watched *process, uint64_t bytes)
{
    process->copies.doubt_bytes =
        bytes_min(process->copies.doubt_bytes + bytes, process->sample.resident.anonymous_bytes);
}

/* A relative has come or gone, which changes what is private with no fault at all. */
static void doubt_all(struct watched *process)
{
    add_doubt(process, process->sample.resident.anonymous_bytes);
    process->copies.was_fruitless = true;
}

static void drop_panel(struct watched *process)
{
    free(process->copies.panel);
    process->copies.panel = NULL;
}

static struct watched *oldest_fork(const struct tree *tree, const struct watched *process)
{
    for (size_t at = 0; process->copies.fork_count && at < tree->count; at++) {
        if (tree->processes[at]->copies.origin == process) {
            return tree->processes[at];
        }
    }
    return NULL;
}

void copies_join(struct watched *child, struct watched *parent)
{
    child->copies.origin = parent;
    parent->copies.fork_count++;
    parent->sample.private_bytes = 0;
    doubt_all(parent);
    drop_panel(parent);
}

void copies_leave(const struct tree *tree, struct watched *process)
{
    struct watched *origin = process->copies.origin;
    if (origin) {
        doubt_all(origin);
        /* A parent often ends straight after its last worker, before another sample. */
        if (!--origin->copies.fork_count && !origin->copies.origin) {
            struct watch_sample last = *PUBLISHED(origin->entry, last);
            last.private_bytes = last.resident.anonymous_bytes;
            last.private_is_stale = false;
            PUBLISH(origin->entry, last, last);
        }
        process->copies.origin = NULL;
    }
    for (struct watched *child; (child = oldest_fork(tree, process));) {
        child->copies.origin = NULL;
        process->copies.fork_count--;
        doubt_all(child);
    }
    drop_panel(process);
}

/* The faults since the last call, counted as wait4 does: with those of finished children. */
static uint64_t count_faults(struct watched *process)
{
    char stat[1024];
    if (!cgroup_read_process_file("", process->entry->pid, "stat", stat, sizeof stat)) {
        return 0;
    }
    uint64_t before = process->copies.faults;
    process->copies.faults = 0;
    for (unsigned field = 10; field <= 13; field++) {
        process->copies.faults += proc_stat_field(stat, field);
    }
    return bytes_over(process->copies.faults, before);
}

void copies_advance(const struct tree *tree, struct watched *process, struct watch_sample *next)
{
    struct copies *copies = &process->copies;
    uint64_t anonymous = next->resident.anonymous_bytes;
    if (!copies->origin && !copies->fork_count && common_in(next) &&
        !survey_has_relatives(tree, process)) {
        next->private_bytes = anonymous;
    }
    /* Once it is stale, more faults would tell nothing. */
    if (exceeds(next, anonymous, 1) &&
        !(next->private_is_stale && copies->doubt_bytes >= anonymous)) {
        uint64_t bytes = count_faults(process) * (uint64_t)getpagesize();
        /* What it gave back may have been common pages. */
        bytes += bytes_over(process->sample.resident.anonymous_bytes, anonymous);
        copies->doubt_bytes += bytes;
        /* A page is also private once everyone else has copied it. */
        if (copies->origin) {
            add_doubt(copies->origin, bytes / copies->origin->copies.fork_count);
        }
        if (copies->fork_count == 1) {
            add_doubt(oldest_fork(tree, process), bytes);
        }
    }
    next->private_is_stale = exceeds(next, copies->doubt_bytes, 2);
    if (!records_mark_event(process->record, FORMAT_MARK_EXIT)) {
        copies->last_faults = copies->faults;
        copies->last_doubt_bytes = copies->doubt_bytes;
    }
}

void copies_settle(struct watched *process, struct watch_sample *sample)
{
    process->copies.doubt_bytes = process->copies.last_doubt_bytes = 0;
    sample->private_is_stale = false;
}

void copies_end(struct watched *process, const struct watch_reaped *reaped)
{
    const struct copies *copies = &process->copies;
    struct watch_sample last = *PUBLISHED(process->entry, last);
    uint16_t units = (uint16_t)(reaped->faults - copies->last_faults / WATCH_FAULT_UNIT);
    uint64_t bytes = (uint64_t)units * WATCH_FAULT_UNIT * (uint64_t)getpagesize();
    if (reaped->peak_resident_bytes != FORMAT_UNKNOWN &&
        exceeds(&last, copies->last_doubt_bytes + bytes, 2)) {
        last.private_is_stale = true;
        PUBLISH(process->entry, last, last);
    }
}

static struct residence probe(struct pagemap *pagemap, uint64_t address, uint64_t stride)
{
    struct residence found = {0};
    uint64_t bytes = WINDOW_PAGES * pagemap->page_bytes;
    pagemap_count(pagemap, address, address + bytes, 0, &found);
    found.sole_anonymous *= (double)stride / (double)bytes;
    found.common_anonymous *= (double)stride / (double)bytes;
    return found;
}

/* Probes all that the process can write to, at even steps. Returns its private bytes. */
static uint64_t draw_panel(const struct watched *process, struct pagemap *pagemap,
                           struct panel *panel)
{
    FILE *maps = fdopen(watch_open_process_file(process->entry->pid, "maps"), "r");
    uint64_t usual =
        bytes_max(process->sample.resident.anonymous_bytes / PROBES, LEAST_STRIDE_BYTES);
    uint64_t skip = usual / 2;
    uint64_t sole = 0;
    unsigned probes = 0;
    char *line = NULL;
    for (size_t size = 0; maps && probes < MAX_PROBES && getline(&line, &size, maps) > 0;) {
        char *rest;
        uint64_t at = strtoull(line, &rest, 16);
        uint64_t end = strtoull(rest + 1, &rest, 16);
        if (rest[2] != 'w' || rest[4] != 'p') {
            continue;
        }
        uint64_t stride = bytes_max(usual, (end - at) / PROBES);
        for (at += skip; at < end; at += stride, probes++) {
            uint64_t address = at - at % pagemap->page_bytes;
            struct residence found = probe(pagemap, address, stride);
            sole += (uint64_t)found.sole_anonymous;
            if (found.common_anonymous > 0 && panel->count < MAX_WINDOWS) {
                panel->shown_bytes += (uint64_t)found.common_anonymous;
                panel->windows[panel->count].address = address;
                panel->windows[panel->count++].stride = stride;
            }
        }
        skip = (at - end) % usual;
    }
    pagemap->failed |= !probes || probes >= MAX_PROBES;
    free(line);
    if (maps) {
        fclose(maps);
    }
    return sole;
}

static uint64_t common_by_panel(const struct panel *panel, struct pagemap *pagemap)
{
    uint64_t shown = 0;
    for (size_t at = 0; at < panel->count; at++) {
        shown += (uint64_t)probe(pagemap, panel->windows[at].address, panel->windows[at].stride)
                     .common_anonymous;
    }
    /* The windows may also show the zero page, which is not resident. */
    double scale = panel->shown_bytes > panel->common_bytes
                       ? (double)panel->common_bytes / (double)panel->shown_bytes
                       : 1;
    return bytes_over(panel->common_bytes,
                      (uint64_t)((double)bytes_over(panel->shown_bytes, shown) * scale));
}

static void limit_repeated(struct watched *process, uint64_t bytes)
{
    uint64_t *now = &process->share.repeated_anonymous_bytes;
    uint64_t *next = &process->next_share.repeated_anonymous_bytes;
    *now = bytes_min(*now, bytes);
    *next = bytes_min(*next, bytes);
}

static void check(const struct tree *tree, struct watched *process)
{
    struct copies *copies = &process->copies;
    struct watch_sample *sample = &process->sample;
    struct pagemap pagemap;
    bool is_new = !copies->panel;
    copies->was_fruitless = true;
    if ((is_new && !(copies->panel = calloc(1, sizeof *copies->panel))) ||
        !pagemap_open(&pagemap, process->entry->pid)) {
        drop_panel(process);
        return;
    }
    uint64_t found = is_new ? draw_panel(process, &pagemap, copies->panel)
                            : bytes_over(sample->resident.anonymous_bytes,
                                         common_by_panel(copies->panel, &pagemap));
    pagemap_close(&pagemap);
    if (pagemap.failed) {
        drop_panel(process);
        return;
    }
    uint64_t copied = bytes_min(bytes_over(found, sample->private_bytes),
                                bytes_min(copies->doubt_bytes, common_in(sample)));
    copies->was_fruitless = !is_new && copied < copies->doubt_bytes / 8;
    sample->private_bytes += copied;
    if (is_new) {
        copies->panel->common_bytes = common_in(sample);
    }
    limit_repeated(process, common_in(sample));
    struct watched *child = oldest_fork(tree, process);
    if (child && copied) {
        limit_repeated(child, common_in(sample));
    }
    copies_settle(process, sample);
    sample_publish(process);
}

/* A process whose faults were not copies last time leaves half of the credit to the others. */
static struct watched *next_due(const struct supervisor *supervisor, uint64_t credit_ns)
{
    struct watched *due = NULL;
    for (size_t at = 0; credit_ns && at < supervisor->tree.count; at++) {
        struct watched *process = supervisor->tree.processes[at];
        const struct copies *copies = &process->copies;
        if (survey_is_possible(supervisor, process) &&
            exceeds(&process->sample, copies->doubt_bytes, 1) &&
            (!copies->was_fruitless || credit_ns > MOST_CREDIT_NS / 2) &&
            copies->checked_ns < (due ? due->copies.checked_ns : supervisor->now_ns)) {
            due = process;
        }
    }
    return due;
}

void copies_continue(struct supervisor *supervisor)
{
    uint64_t *paid_off_ns = &supervisor->survey.copies_paid_off_ns;
    *paid_off_ns = bytes_max(*paid_off_ns, supervisor->now_ns);
    for (;;) {
        uint64_t owed_ns = (*paid_off_ns - supervisor->now_ns) / CREDIT_SHARE;
        struct watched *process = next_due(supervisor, bytes_over(MOST_CREDIT_NS, owed_ns));
        if (!process) {
            return;
        }
        uint64_t began_ns = watch_cpu_ns();
        process->copies.checked_ns = supervisor->now_ns;
        check(&supervisor->tree, process);
        uint64_t spent_ns = watch_cpu_ns() - began_ns;
        *paid_off_ns += spent_ns * CREDIT_SHARE;
        supervisor->cpu_ns += spent_ns;
    }
}
