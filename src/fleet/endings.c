/* Turns the analysis of a run into events: one for the run, and one for each worker that died. */
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/models.h"
#include "analysis/rows.h"
#include "fleet/privacy.h"
#include "fleet/shipper.h"
#include "render/json.h"
#include "support/memory.h"

enum { TOP_GROUPS = 5, SHELL_SIGNAL_STATUS = 128 };

/* A program that was asked to stop has not failed. */
static bool is_failure(const struct analysis_end *end)
{
    int signal = end->signal ? end->signal : end->status - SHELL_SIGNAL_STATUS;
    return analysis_ended_badly(end) && signal != SIGTERM && signal != SIGINT && signal != SIGHUP &&
           signal != SIGPIPE;
}

static bool is_oom(const struct analysis_process *process)
{
    return process->verdict.oom >= JOB_OOM_LIKELY;
}

/* Forked workers often leave without a word, so vanishing counts only inside a span. */
static bool is_worker_death(const struct analysis_process *process)
{
    bool in_span = process->observed && process->observed->span_count;
    return is_oom(process) || (process->file && is_failure(&process->end) &&
                               (in_span || process->end.how == ANALYSIS_SIGNAL));
}

/* The process that speaks for the run: its victim, unless that is only a shell around it. */
static const struct analysis_process *subject_of(const struct analysis *analysis)
{
    const struct analysis_process *subject = analysis->job.victim;
    if (subject && (subject->file || is_oom(subject))) {
        return subject;
    }
    for (size_t at = 0; at < analysis->process_count; at++) {
        const struct analysis_process *process = &analysis->processes[at];
        if (!subject || (process->file && (!subject->file || (is_worker_death(process) &&
                                                              !is_worker_death(subject))))) {
            subject = process;
        }
    }
    return subject;
}

static struct memtally_event recorded_ending(const struct analysis_process *process)
{
    if (process->observed) {
        return process->observed->ending;
    }
    const struct reader_record *record = &process->file->record;
    struct observer_snapshot *snapshot =
        must(observer_snapshot_read(record->data, record->size, false));
    struct memtally_event ending = snapshot->ending;
    observer_snapshot_free(snapshot);
    return ending;
}

/* A process with no record has the labels of the run's first. */
static struct event unrecorded_ending(const struct analysis *analysis,
                                      const struct analysis_process *process,
                                      struct memtally_event *labels)
{
    struct event event = *event_blank_row();
    uint64_t run = hash_text(0, analysis->run->id, strlen(analysis->run->id));
    event.process_id =
        (int64_t)hash_number(hash_number(run, analysis->start_wall_ns), process->pid);
    event.time_us = (int64_t)(analysis->start_wall_ns / 1000);
    event.kind = "end";
    event.reason = "ending";
    event.weight = event.count = 1;
    if (analysis->processes[0].file) {
        *labels = recorded_ending(&analysis->processes[0]);
        event.release = labels->release;
        event.device_class = labels->device_class;
        event.tags = labels->tags;
    } else if (analysis->job.watch) {
        event.device_class = analysis->job.watch->identity.device_class;
    }
    return event;
}

static json_t *private_text(const char *text)
{
    char *copy = text ? must(strdup(text)) : NULL;
    if (copy) {
        privacy_cut_homes(copy);
    }
    json_t *value = render_json_text(copy);
    free(copy);
    return value;
}

static char *shape_of(const struct analysis_type *type)
{
    struct bytes text = {0};
    bytes_print(&text, "%s", type->shape ? "[" : "");
    for (uint32_t at = 0; type->shape && at < type->rank; at++) {
        bytes_print(&text, "%s%" PRId64, at ? ", " : "", type->shape[at]);
    }
    bytes_print(&text, "%s", type->shape ? "]" : "");
    return text.data;
}

static const char *file_of(const struct analysis_place *place)
{
    return place->file ? place->file : place->object;
}

/* These fields and no others may leave the machine. */
static json_t *describe_group(const struct analysis_group *group)
{
    char *shape = shape_of(&group->type);
    json_t *object = json_pack(
        "{s:s, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "kind",
        analysis_kind_name(group->ledger->kind), "device", private_text(group->ledger->device),
        "bytes", render_json_figure(group->bytes), "count", render_json_figure(group->count),
        "dtype", private_text(group->type.dtype), "shape", private_text(*shape ? shape : NULL),
        "file", private_text(file_of(&group->place)), "line",
        render_json_figure(group->place.line ? group->place.line : FORMAT_UNKNOWN), "module",
        private_text(group->module));
    free(shape);
    return must(object);
}

static bool belongs_to(const struct analysis_group *group, const struct analysis_process *process)
{
    for (size_t at = 0; at < process->guest_count; at++) {
        if (group->process == &process->guests[at]) {
            return true;
        }
    }
    return group->process == process;
}

/* Returns the text of the shape, to be freed once the event has been added. */
static char *set_site(struct event *event, const struct analysis_place *place,
                      const struct analysis_type *type, uint64_t bytes)
{
    char *shape = shape_of(type);
    event->site_file = file_of(place) ? file_of(place) : "";
    event->site_line = place->line ? (int64_t)place->line : MEMTALLY_UNKNOWN;
    event->site_dtype = type->dtype ? type->dtype : "";
    event->site_shape = shape;
    event->site_bytes = (int64_t)bytes;
    return shape;
}

/*
 * The top groups leave out untouched memory. The site is the largest of them that has a file, or
 * else the largest; or the request that the process died of, if that is larger still.
 */
static void add_with_groups(struct shipper *shipper, struct event *event,
                            const struct analysis *analysis, const struct analysis_process *process)
{
    json_t *groups = must(json_array());
    const struct analysis_group *site = NULL;
    for (size_t at = 0; at < analysis->group_count && json_array_size(groups) < TOP_GROUPS; at++) {
        const struct analysis_group *group = &analysis->groups[at];
        if (belongs_to(group, process) && rows_rank_bytes(group, analysis) == group->bytes) {
            json_array_append_new(groups, describe_group(group));
            site = !site || (!file_of(&site->place) && file_of(&group->place)) ? group : site;
        }
    }
    char *text = site ? must(json_dumps(groups, JSON_COMPACT)) : NULL;
    const struct analysis_failure *failure = &process->failure;
    char *shape = NULL;
    if (failure->count && failure->fatal && file_of(&failure->place) &&
        failure->bytes <= INT64_MAX && failure->bytes > (site ? site->bytes : 0)) {
        shape = set_site(event, &failure->place, &failure->type, failure->bytes);
    } else if (site) {
        shape = set_site(event, &site->place, &site->type, site->bytes);
    }
    if (text) {
        event->top_groups = text;
    }
    shipper_add(shipper, event);
    free(text);
    free(shape);
    json_decref(groups);
}

static void set_end(struct event *event, const struct analysis *analysis,
                    const struct analysis_end *end)
{
    event->end_how = analysis_how_name(end->how);
    event->end_signal = end->signal ? end->signal : MEMTALLY_UNKNOWN;
    event->end_status = end->status;
    event->failed = is_failure(end);
    /* A load's events keep the observer's times, which an app's own copy would have. */
    if (!event->load_id && end->monotonic_ns != FORMAT_UNKNOWN &&
        end->monotonic_ns >= analysis->start_monotonic_ns) {
        uint64_t since_start_ns = end->monotonic_ns - analysis->start_monotonic_ns;
        event->time_us = (int64_t)((analysis->start_wall_ns + since_start_ns) / 1000);
    }
}

struct telling {
    enum authority authority;
    bool is_worker;
};

static void ship_ending(struct shipper *shipper, const struct analysis *analysis,
                        const struct analysis_process *process, struct telling telling)
{
    struct memtally_event observed =
        process->file ? recorded_ending(process) : (struct memtally_event){0};
    struct event event = process->file ? event_from_observer(&observed)
                                       : unrecorded_ending(analysis, process, &observed);
    const struct job *job = &analysis->job;
    bool is_own = telling.is_worker || is_oom(process);
    enum job_oom oom = is_own ? process->verdict.oom : job->verdict.oom;
    /* With no supervisor, only the observer has seen how little memory was left. */
    bool was_full = process->file && oom == JOB_OOM_UNKNOWN && !job->watch &&
                    observed.oom == MEMTALLY_OOM_LIKELY;
    event.end_oom = job_oom_name(was_full ? JOB_OOM_LIKELY : oom);
    set_end(&event, analysis, is_own ? &process->end : &analysis->end);
    event.authority = telling.authority;
    event.worker = telling.is_worker;
    event.run = analysis->run->id;
    event.program = process->title ? process->title : "";
    event.host = process->file ? process->file->record.identity.host
                 : job->watch  ? job->watch->identity.host
                               : "";
    if (event.failed || is_oom(process)) {
        add_with_groups(shipper, &event, analysis, process);
    } else {
        shipper_add(shipper, &event);
    }
}

void endings_ship(struct shipper *shipper, const struct analysis *analysis,
                  enum authority authority, bool is_over)
{
    const struct analysis_process *subject = is_over ? subject_of(analysis) : NULL;
    for (size_t at = 0; at < analysis->process_count; at++) {
        const struct analysis_process *process = &analysis->processes[at];
        if (is_worker_death(process) || process == subject) {
            ship_ending(shipper, analysis, process,
                        (struct telling){authority, process != subject});
        }
    }
}
