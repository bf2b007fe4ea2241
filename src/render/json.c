#include "render/json.h"

#include <stdlib.h>
#include <string.h>

#include "render/findings.h"
#include "render/gpu.h"
#include "render/job.h"
#include "render/layout.h"
#include "render/models.h"
#include "support/memory.h"

enum { SCHEMA = 1 };

json_t *render_json_text(const char *text)
{
    json_t *value = text ? json_string(text) : json_null();
    if (!value) {
        char *escaped = layout_escape(text);
        value = must(json_string(escaped));
        free(escaped);
    }
    return value;
}

json_t *render_json_figure(uint64_t figure)
{
    return figure > INT64_MAX ? json_null() : json_integer((json_int_t)figure);
}

static void set_text(json_t *object, const char *key, const char *text)
{
    json_object_set_new(object, key, render_json_text(text));
}

static void set_figure(json_t *object, const char *key, uint64_t figure)
{
    json_object_set_new(object, key, render_json_figure(figure));
}

static json_t *add_object(json_t *parent, const char *key)
{
    json_t *object = must(json_object());
    json_object_set_new(parent, key, object);
    return object;
}

static json_t *add_array(json_t *parent, const char *key)
{
    json_t *array = must(json_array());
    json_object_set_new(parent, key, array);
    return array;
}

static void set_type(json_t *object, const struct analysis_type *type)
{
    set_text(object, "dtype", type->dtype);
    json_t *shape = type->shape ? must(json_array()) : json_null();
    for (uint32_t at = 0; type->shape && at < type->rank; at++) {
        json_array_append_new(shape, json_integer(type->shape[at]));
    }
    json_object_set_new(object, "shape", shape);
}

static void set_place(json_t *object, const struct analysis_place *place)
{
    set_text(object, "file", place->file);
    set_figure(object, "line", place->line ? place->line : FORMAT_UNKNOWN);
    set_text(object, "function", place->function);
    set_text(object, "object", place->object);
}

static json_t *add_end(json_t *parent, const struct analysis_end *end)
{
    json_t *object = add_object(parent, "end");
    set_text(object, "how", analysis_how_name(end->how));
    set_figure(object, "signal", end->signal ? (uint64_t)end->signal : FORMAT_UNKNOWN);
    set_figure(object, "status", end->status >= 0 ? (uint64_t)end->status : FORMAT_UNKNOWN);
    return object;
}

static void add_device(json_t *devices, const struct analysis_device *device)
{
    json_t *name = render_json_text(device->name);
    json_t *object = add_object(devices, json_string_value(name));
    json_decref(name);
    set_figure(object, "array_bytes", device->array_bytes);
    set_figure(object, "array_count", device->array_count);
    set_figure(object, "peak_array_bytes", device->peak_array_bytes);
    const struct format_pool *pool = &device->pool;
    if ((pool->in_use_bytes & pool->reserved_bytes & pool->limit_bytes &
         pool->largest_free_bytes) != FORMAT_UNKNOWN) {
        set_figure(object, "pool_bytes", pool->reserved_bytes);
        set_figure(object, "pool_bytes_in_use", pool->in_use_bytes);
        set_figure(object, "peak_pool_bytes", pool->peak_reserved_bytes);
        set_figure(object, "bytes_limit", pool->limit_bytes);
        set_figure(object, "largest_free_block_bytes", pool->largest_free_bytes);
    }
    if (device->room_bytes != FORMAT_UNKNOWN) {
        set_figure(object, "room_bytes", device->room_bytes);
    }
}

static json_t *failure_json(const struct analysis_failure *failure)
{
    if (!failure->count) {
        return json_null();
    }
    json_t *object = must(json_object());
    set_figure(object, "count", failure->count);
    json_object_set_new(object, "fatal", json_boolean(failure->fatal));
    set_text(object, "device", failure->device);
    set_figure(object, "bytes", failure->bytes);
    set_type(object, &failure->type);
    set_place(object, &failure->place);
    return object;
}

static void add_models(json_t *object, const struct analysis_process *process)
{
    render_json_models(object, process);
    for (size_t at = 0; at < process->guest_count; at++) {
        json_t *guest = must(json_object());
        render_json_models(guest, &process->guests[at]);
        const char *key;
        json_t *list;
        json_object_foreach(guest, key, list)
        {
            json_array_extend(json_object_get(object, key), list);
        }
        json_decref(guest);
    }
}

static json_t *process_json(const struct analysis_process *process)
{
    json_t *object = must(json_object());
    set_figure(object, "pid", process->pid);
    set_figure(object, "parent_pid", process->parent_pid);
    set_text(object, "title", process->title);
    render_json_verdict(add_end(object, &process->end), &process->verdict);
    set_text(object, "at", analysis_moment_name(process->at));
    json_t *devices = add_object(object, "devices");
    for (size_t at = 0; at < process->device_count; at++) {
        add_device(devices, &process->devices[at]);
    }
    render_json_host(object, process);
    render_json_gpus(object, process);
    json_object_set_new(object, "failure", failure_json(&process->failure));
    add_models(object, process);
    return object;
}

json_t *render_json_group(const struct analysis_group *group)
{
    json_t *object = must(json_object());
    set_figure(object, "pid", group->process->pid);
    set_text(object, "kind", analysis_kind_name(group->ledger->kind));
    set_text(object, "device", group->ledger->device);
    set_figure(object, "bytes", group->bytes);
    set_figure(object, "count", group->count);
    set_type(object, &group->type);
    set_place(object, &group->place);
    set_text(object, "module", group->module);
    set_text(object, "role", analysis_role_name(group->role));
    set_text(object, "label", group->label);
    set_text(object, "operation", group->operation);
    json_t *growth = group->bytes_per_pass ? must(json_object()) : json_null();
    set_figure(growth, "bytes_per_pass", group->bytes_per_pass);
    set_figure(growth, "bytes_per_second", group->bytes_per_second);
    json_object_set_new(object, "growth", growth);
    return object;
}

static void add_run(json_t *report, const struct analysis *analysis)
{
    json_t *run = add_object(report, "run");
    set_text(run, "id", analysis->run->id);
    set_text(run, "path", analysis->run->path);
    set_text(run, "title", analysis->title);
    set_figure(run, "start_unix_ns", analysis->start_wall_ns);
    set_figure(run, "duration_ns", analysis_duration_ns(analysis));
}

json_t *render_json_summary(const struct analysis *analysis)
{
    json_t *report = must(json_object());
    set_figure(report, "schema", SCHEMA);
    add_run(report, analysis);
    render_json_verdict(add_end(report, &analysis->end), &analysis->job.verdict);
    json_object_set_new(report, "complete", json_boolean(!analysis->gap_count));
    json_t *gaps = add_array(report, "gaps");
    for (size_t at = 0; at < analysis->gap_count; at++) {
        json_array_append_new(gaps, render_json_text(analysis->gaps[at]));
    }
    json_object_set_new(report, "findings", render_json_findings(analysis));
    json_t *processes = add_array(report, "processes");
    for (size_t at = 0; at < analysis->process_count; at++) {
        json_array_append_new(processes, process_json(&analysis->processes[at]));
    }
    render_json_job(report, analysis);
    set_figure(report, "groups_omitted", analysis->group_count - analysis->shown_count);
    return report;
}

/* Groups are written one at a time, since a tree of a million would take gigabytes. */
void render_json(FILE *out, const struct analysis *analysis)
{
    json_t *summary = render_json_summary(analysis);
    char *text = must(json_dumps(summary, JSON_INDENT(2) | JSON_ENSURE_ASCII));
    fprintf(out, "%.*s,\n  \"groups\": [", (int)(strlen(text) - strlen("\n}")), text);
    free(text);
    json_decref(summary);
    for (size_t at = 0; at < analysis->shown_count; at++) {
        json_t *group = render_json_group(&analysis->groups[at]);
        text = must(json_dumps(group, JSON_ENSURE_ASCII));
        fprintf(out, "%s\n    %s", at ? "," : "", text);
        free(text);
        json_decref(group);
    }
    fputs("\n  ]\n}\n", out);
}
