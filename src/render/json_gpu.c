#include "render/gpu.h"
#include "render/json.h"
#include "support/memory.h"
#include "watch/gpu_format.h"

static void set_figure(json_t *object, const char *key, uint64_t figure)
{
    json_object_set_new(object, key, render_json_figure(figure));
}

static void set_breakdown(json_t *object, const struct gpu_breakdown *breakdown)
{
    set_figure(object, "total_bytes", breakdown->total_bytes);
    set_figure(object, "used_bytes", breakdown->used_bytes);
    set_figure(object, "job_bytes", breakdown->job_bytes);
    set_figure(object, "process_bytes", breakdown->process_bytes);
    json_t *parts = must(json_object());
    for (enum gpu_part part = 0; part < GPU_PART_COUNT; part++) {
        set_figure(parts, gpu_part_name(part), breakdown->parts[part]);
    }
    json_object_set_new(object, "parts", parts);
    set_figure(object, "driver_bytes", breakdown->driver_bytes);
    set_figure(object, "largest_hole_bytes", breakdown->largest_hole_bytes);
}

static json_t *pin_json(const struct gpu_pin *pin)
{
    json_t *object = must(json_object());
    json_object_set_new(object, "file", render_json_text(pin->place.file));
    set_figure(object, "line", pin->place.line ? pin->place.line : FORMAT_UNKNOWN);
    json_object_set_new(object, "function", render_json_text(pin->place.function));
    set_figure(object, "pinned_bytes", pin->pinned_bytes);
    set_figure(object, "bytes", pin->array_bytes);
    set_figure(object, "count", pin->array_count);
    return object;
}

static json_t *failure_json(const struct gpu_failure *failure)
{
    json_t *object = must(json_pack("{ss ss}", "cause", gpu_cause_name(failure->cause), "text",
                                    failure->explanation));
    set_figure(object, "bytes", failure->request_bytes);
    set_breakdown(object, &failure->breakdown);
    json_t *pins = must(json_array());
    for (size_t at = 0; at < failure->pin_count; at++) {
        json_array_append_new(pins, pin_json(&failure->pins[at]));
    }
    json_object_set_new(object, "pinned_by", pins);
    return object;
}

void render_json_gpus(json_t *object, const struct analysis_process *process)
{
    json_t *gpus = must(json_object());
    for (const struct gpu *gpu = process->gpus; gpu < process->gpus + process->gpu_count; gpu++) {
        char uuid[GPU_UUID_TEXT_BYTES];
        json_t *entry = must(
            json_pack("{ss?}", "uuid", gpu->uuid ? gpu_uuid_text("GPU", gpu->uuid, uuid) : NULL));
        set_figure(entry, "index", gpu->index);
        set_breakdown(entry, &gpu->breakdown);
        json_object_set_new(entry, "failure",
                            gpu->failure ? failure_json(gpu->failure) : json_null());
        json_t *name = render_json_text(gpu->device);
        json_object_set_new(gpus, json_string_value(name), entry);
        json_decref(name);
    }
    json_object_set_new(object, "gpus", gpus);
}
