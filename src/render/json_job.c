#include "os/limits.h"
#include "render/job.h"
#include "render/json.h"
#include "support/memory.h"

void render_json_verdict(json_t *end, const struct job_verdict *verdict)
{
    json_t *evidence = must(json_array());
    for (size_t at = 0; at < verdict->evidence_count; at++) {
        json_array_append_new(evidence, render_json_text(verdict->evidence[at]));
    }
    json_object_set_new(end, "oom", json_string(job_oom_name(verdict->oom)));
    json_object_set_new(end, "evidence", evidence);
}

static json_t *files_json(const struct watch_files *list)
{
    json_t *files = must(json_array());
    for (const struct watch_file *file = list->files; file < list->files + list->count; file++) {
        json_array_append_new(
            files, json_pack("{so so so}", "path", render_json_text(file->path), "mapped_bytes",
                             render_json_figure(file->mapped_bytes), "resident_bytes",
                             render_json_figure(file->resident_bytes)));
    }
    return files;
}

void render_json_host(json_t *object, const struct analysis_process *process)
{
    const struct job_host *host = &process->host;
    json_t *parts = must(json_object());
    for (enum job_part part = 0; part < JOB_PART_COUNT; part++) {
        json_object_set_new(parts, job_part_name(part), render_json_figure(host->parts[part]));
    }
    json_t *json = must(json_object());
    json_object_set_new(json, "resident_bytes", render_json_figure(host->resident_bytes));
    json_object_set_new(json, "peak_resident_bytes", render_json_figure(host->peak_resident_bytes));
    json_object_set_new(json, "parts", parts);
    json_object_set_new(json, "untouched_bytes", render_json_figure(host->untouched_bytes));
    json_object_set_new(json, "untouched_shared_bytes",
                        render_json_figure(host->untouched_shared_bytes));
    json_object_set_new(json, "retained_bytes", render_json_figure(host->retained_bytes));
    json_object_set_new(json, "private_bytes", render_json_figure(host->private_bytes));
    json_object_set_new(json, "least_private_bytes", render_json_figure(host->least_private_bytes));
    json_object_set_new(json, "swapped_bytes", render_json_figure(host->swapped_bytes));
    json_object_set_new(json, "files", files_json(&host->files));
    json_object_set_new(object, "host", json);
}

static json_t *limit_json(const struct watch_limit *limit)
{
    if (!limit || limit->partial || limit->kind == OS_LIMIT_UNKNOWN) {
        return json_null();
    }
    return json_pack("{ss so so so}", "kind", os_limit_name(limit->kind), "where",
                     render_json_text(limit->where), "bytes",
                     render_json_figure(limit->limit_bytes), "remaining_bytes",
                     render_json_figure(limit->remaining_bytes));
}

static json_t *timeline_json(const struct analysis *analysis)
{
    const struct reader_watch *watch = analysis->job.watch;
    json_t *timeline = must(json_array());
    for (size_t at = 0; watch && at < watch->point_count; at++) {
        const struct watch_point *point = &watch->points[at];
        const struct {
            const char *key;
            uint64_t figure;
        } fields[] = {
            {"time_ns", point->monotonic_ns - analysis->start_monotonic_ns},
            {"resident_bytes", point->resident_bytes},
            {"array_bytes", point->array_bytes},
            {"device_array_bytes", point->device_array_bytes},
            {"heap_bytes", point->heap_bytes},
            {"gpu_bytes", point->gpu_bytes},
            {"remaining_bytes", point->remaining_bytes},
            {"processes", point->process_count},
        };
        json_t *object = must(json_object());
        for (size_t field = 0; field < COUNT_OF(fields); field++) {
            json_object_set_new_nocheck(object, fields[field].key,
                                        render_json_figure(fields[field].figure));
        }
        json_array_append_new(timeline, object);
    }
    return timeline;
}

void render_json_job(json_t *report, const struct analysis *analysis)
{
    const struct job *job = &analysis->job;
    json_t *json = must(json_object());
    json_object_set_new(json, "pid",
                        render_json_figure(job->command ? job->command->pid : FORMAT_UNKNOWN));
    json_object_set_new(json, "peak_resident_bytes", render_json_figure(job->peak_resident_bytes));
    json_object_set_new(json, "limit", limit_json(job->limit));
    json_object_set_new(json, "gpu_capacity_bytes",
                        render_json_figure(analysis->gpu_capacity_bytes));
    json_object_set_new(json, "retired_processes",
                        render_json_figure(job->watch ? job->watch->retired_count : 0));
    json_object_set_new(json, "timeline", timeline_json(analysis));
    json_object_set_new(report, "job", json);
}
