#include "render/comparison.h"
#include "render/json.h"
#include "support/memory.h"

enum { SCHEMA = 1 };

static json_t *run_json(const struct comparison *comparison, unsigned side)
{
    const struct analysis *run = comparison->runs[side];
    json_t *devices = must(json_object());
    for (size_t at = 0; at < comparison->device_count; at++) {
        const struct comparison_device *device = &comparison->devices[at];
        json_t *name = render_json_text(device->name);
        json_object_set_new(devices, json_string_value(name),
                            json_pack("{so so}", "array_bytes",
                                      render_json_figure(device->bytes[side]), "peak_array_bytes",
                                      render_json_figure(device->peak_bytes[side])));
        json_decref(name);
    }
    return json_pack("{so so sb so so}", "id", render_json_text(run->run->id), "title",
                     render_json_text(run->title), "complete", !run->gap_count,
                     "peak_resident_bytes", render_json_figure(run->job.peak_resident_bytes),
                     "devices", devices);
}

static json_t *line_json(const struct lines_line *line)
{
    if (!line) {
        return json_null();
    }
    json_t *object = render_json_group(line->largest);
    json_t *kept = json_pack("{so so}", "bytes", render_json_figure(line->bytes), "count",
                             render_json_figure(line->count));
    static const char *const shared[] = {"kind", "device", "file", "line", "function"};
    for (size_t at = 0; at < COUNT_OF(shared); at++) {
        json_object_set(kept, shared[at], json_object_get(object, shared[at]));
    }
    json_decref(object);
    return kept;
}

void render_comparison_json(FILE *out, const struct comparison *comparison, size_t shown)
{
    json_t *changes = must(json_array());
    for (size_t at = 0; at < shown; at++) {
        const struct comparison_line *change = &comparison->changes[at];
        json_array_append_new(
            changes, json_pack("{sI so so}", "change_bytes", (json_int_t)change->change_bytes,
                               "before", line_json(change->sides[COMPARISON_BEFORE]), "after",
                               line_json(change->sides[COMPARISON_AFTER])));
    }
    json_t *json = must(json_pack(
        "{si so so so so so}", "schema", SCHEMA, "before", run_json(comparison, COMPARISON_BEFORE),
        "after", run_json(comparison, COMPARISON_AFTER), "unchanged_lines",
        render_json_figure(comparison->unchanged_count), "changes_omitted",
        render_json_figure(comparison->change_count - shown), "changes", changes));
    json_dumpf(json, out, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    fputc('\n', out);
    json_decref(json);
}
