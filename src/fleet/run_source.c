/* Ships a run's events while it lasts, and its ending once it is over. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "analysis/analysis.h"
#include "fleet/shipper.h"
#include "observer/snapshot.h"
#include "runs/runs.h"
#include "support/memory.h"

enum { PART_RUN, PART_QUEUE, PART_LOSSES };
/* Native code is named in so many of a run's groups. */
enum { NAMED_GROUPS = 50 };
/* After this long without a write, another host's unfinished run is taken to be dead. */
enum { SILENT_SECONDS = 3600 };

static struct event loss_event(uint64_t process_id, int64_t event_id)
{
    struct event event = *event_blank_row();
    event.kind = "loss";
    event.process_id = (int64_t)process_id;
    event.event_id = event_id;
    event.time_us = time(NULL) * 1000000;
    event.weight = event.count = 1;
    return event;
}

/*
 * The cursor has the order of the last event that was shipped, how many of the shipped ones the
 * program had not taken, and how many were dropped from the queue before they were seen.
 */
static void ship_queue(struct shipper *shipper, const struct reader_file *file)
{
    const struct reader_record *record = &file->record;
    struct observer_snapshot *snapshot =
        record->error[0] ? NULL : observer_snapshot_read(record->data, record->size, record->live);
    if (!snapshot) {
        return;
    }
    const struct cursor saved = cursors_get(shipper->cursors, file->path, PART_QUEUE);
    struct cursor cursor = saved;
    uint64_t untaken = observer_count_lost(&snapshot->losses) -
                       snapshot->losses.events[MEMTALLY_REASON_OVERFLOW] +
                       snapshot->losses.events[OBSERVER_DROPPED_AFTER_SHIPPING];
    for (size_t at = 0; at < snapshot->event_count && !snapshot->events[at].unsettled; at++) {
        const struct observer_queued *queued = &snapshot->events[at];
        bool is_owed =
            !queued->taken && observer_loss_reason(&queued->event, snapshot->ending.process_id) !=
                                  MEMTALLY_REASON_OVERFLOW;
        untaken += is_owed;
        if (queued->order > (uint64_t)saved.position) {
            /* The program's own count is of what it missed, which this way may have brought. */
            if (queued->event.kind != MEMTALLY_EVENT_LOSS) {
                struct event event = event_from_observer(&queued->event);
                shipper_add(shipper, &event);
            }
            cursor.position = (int64_t)queued->order;
            cursor.count += is_owed;
        }
    }
    int64_t lost = (int64_t)(untaken - (uint64_t)cursor.count);
    if (lost > saved.check) {
        struct event event = loss_event(snapshot->ending.process_id, saved.check + 1);
        event.lost_events = lost - saved.check;
        shipper_add(shipper, &event);
        cursor.check = lost;
        progress_erase(&shipper->progress);
        shipper->warn("the queue in %s overflowed, and dropped %" PRId64 " unshipped event%s",
                      file->path, event.lost_events, event.lost_events == 1 ? "" : "s");
    }
    if (memcmp(&cursor, &saved, sizeof cursor) != 0) {
        uint64_t offset = record->live ? snapshot->shipped_offset : 0;
        shipper_add_receipt(shipper,
                            (struct receipt){file->path, PART_QUEUE, cursor, false, offset});
    }
    observer_snapshot_free(snapshot);
}

void run_acknowledge(const struct receipt *receipt)
{
    if (receipt->finishes_run) {
        runs_mark(receipt->path, RUNS_SHIPPED);
    }
    int file =
        receipt->shipped_offset ? open(receipt->path, O_WRONLY | O_CLOEXEC | O_NOFOLLOW) : -1;
    if (file >= 0) {
        (void)!pwrite(file, &receipt->cursor.position, sizeof receipt->cursor.position,
                      (off_t)receipt->shipped_offset);
        close(file);
    }
}

static void ship_lost_records(struct shipper *shipper, const struct reader_run *run)
{
    if (run->watch && run->watch->retired_with_events) {
        uint64_t name = hash_text(run->watch->identity.wall_ns, run->id, strlen(run->id));
        struct event event = loss_event(name, 0);
        event.lost_records = (int64_t)run->watch->retired_with_events;
        shipper_add(shipper, &event);
    }
}

static bool is_silent(const char *path, const struct reader_run *run)
{
    char *watch = must_format("%s/" WATCH_FILE_NAME, path);
    bool silent = true;
    for (size_t at = 0; at <= run->file_count; at++) {
        struct stat facts;
        silent &= stat(at < run->file_count ? run->files[at]->path : watch, &facts) != 0 ||
                  time(NULL) - facts.st_mtime > SILENT_SECONDS;
    }
    free(watch);
    return silent;
}

static enum runs_state state_of(const char *path)
{
    if (runs_is_name(basename(path))) {
        struct format_identity here = {0};
        struct runs_status status;
        os_identify(&here);
        runs_inspect(path, &here, &status);
        return status.state;
    }
    struct reader_file *file = must_allocate(1, sizeof *file);
    bool is_live = reader_file_open(file, path) && file->record.live;
    reader_file_close(file);
    free(file);
    return is_live ? RUNS_LIVE : RUNS_CLEAN;
}

/* Changes when another process dies. Listing a live run's buffers is too slow for every look. */
static int64_t hash_deaths(const struct analysis *analysis)
{
    uint64_t hash = 0;
    for (size_t at = 0; at < analysis->process_count; at++) {
        const struct analysis_process *process = &analysis->processes[at];
        if (analysis_ended_badly(&process->end)) {
            hash += hash_number(process->pid, process->end.how);
        }
    }
    return (int64_t)hash;
}

/* Takes over the run, and ships its endings. Returns the run's new cursor. */
static struct cursor ship_endings(struct shipper *shipper, struct reader_run *run,
                                  enum runs_state state, struct cursor cursor)
{
    static const struct analysis_options FULL = {.top = NAMED_GROUPS};
    char *error = NULL;
    struct analysis *analysis = analysis_of(
        run, state == RUNS_LIVE ? &(struct analysis_options){.headers_only = true} : &FULL, &error);
    if (analysis && state == RUNS_LIVE) {
        struct analysis *glance = analysis;
        int64_t deaths = hash_deaths(glance);
        analysis = deaths == cursor.check ? NULL : analysis_open(glance->run->path, &FULL, &error);
        cursor.check = analysis ? deaths : cursor.check;
        analysis_free(glance);
    }
    if (analysis) {
        bool is_sure = state == RUNS_CLEAN || state == RUNS_ENDED_BADLY;
        endings_ship(shipper, analysis, is_sure ? AUTHORITY_FINISHED_RUN : AUTHORITY_LIVE_RUN,
                     state != RUNS_LIVE);
        analysis_free(analysis);
    }
    free(error);
    cursor.position = state != RUNS_LIVE;
    return cursor;
}

/* The cursor's position is 1 once all is shipped, and its stamp is the state that it was in. */
void run_ship(struct shipper *shipper, const char *path)
{
    const struct cursor saved = cursors_get(shipper->cursors, path, PART_RUN);
    if (saved.position && saved.stamp != RUNS_OUT_OF_SIGHT) {
        return;
    }
    enum runs_state state = state_of(path);
    if (saved.position && state == RUNS_OUT_OF_SIGHT) {
        return;
    }
    char *error = NULL;
    struct reader_run *run = reader_run_open(path, &error);
    if (!run) {
        shipper_reject(shipper, "%s", error);
        free(error);
        return;
    }
    if (state == RUNS_OUT_OF_SIGHT && !is_silent(path, run)) {
        reader_run_close(run);
        return;
    }
    for (size_t at = 0; at < run->file_count; at++) {
        const struct reader_file *file = run->files[at];
        if (file->record.error[0] && state != RUNS_LIVE) {
            shipper_reject(shipper, "%s %s", file->path, file->record.error);
        }
        ship_queue(shipper, file);
    }
    if (state != RUNS_LIVE) {
        ship_lost_records(shipper, run);
    }
    struct cursor cursor = ship_endings(shipper, run, state, saved);
    cursor.stamp = state;
    if (memcmp(&cursor, &saved, sizeof cursor) != 0) {
        bool finishes = cursor.position && state != RUNS_OUT_OF_SIGHT;
        shipper_add_receipt(shipper, (struct receipt){(char *)path, PART_RUN, cursor, finishes});
    }
}

void run_ship_losses(struct shipper *shipper, const char *root)
{
    int64_t pruned = (int64_t)runs_pruned_unshipped(root);
    struct cursor cursor = {0};
    struct statx facts = {0};
    if (!pruned || (cursor = cursors_get(shipper->cursors, root, PART_LOSSES)).count >= pruned ||
        statx(AT_FDCWD, root, 0, STATX_INO | STATX_BTIME, &facts) != 0) {
        return;
    }
    progress_erase(&shipper->progress);
    shipper->warn("%" PRId64 " run%s pruned from %s before shipping; ship more often, or raise "
                  "MEMTALLY_KEEP_RUNS and MEMTALLY_KEEP_MIB",
                  pruned - cursor.count, pruned - cursor.count == 1 ? " was" : "s were", root);
    /* The folder names these events, whichever host ships them. */
    uint64_t birth = hash_number((uint64_t)facts.stx_btime.tv_sec, facts.stx_btime.tv_nsec);
    while (cursor.count < pruned && !shipper->failed) {
        struct event event = loss_event(hash_number(birth, facts.stx_ino), ++cursor.count);
        shipper_add(shipper, &event);
    }
    shipper_add_receipt(shipper, (struct receipt){(char *)root, PART_LOSSES, cursor});
}
