#include "analysis/models.h"
#include "render/json.h"
#include "render/models.h"
#include "support/memory.h"

static json_t *figure(int64_t value)
{
    return render_json_figure((uint64_t)value);
}

static json_t *span_json(const struct observer_open_span *span)
{
    return must(json_pack("{s:s, s:o}", "kind", observer_kind_name(span->kind), "name",
                          render_json_text(span->name)));
}

static json_t *model_json(const struct observer_model *model)
{
    const struct observer_counts *counts = &model->counts;
    const struct {
        const char *key;
        int64_t value;
    } fields[] = {
        {"compiles", counts->compiles},
        {"executions", counts->executions},
        {"failures", counts->failures},
        {"peak_bytes", models_peak_bytes(counts)},
        {"peak_array_bytes", counts->peak_array_bytes},
        {"peak_block_bytes", counts->peak_block_bytes},
        {"growth_bytes_per_execution", models_growth_bytes(counts)},
        {"pool_in_use_bytes", counts->pool_in_use_bytes},
        {"pool_reserved_bytes", counts->pool_reserved_bytes},
        {"pool_growth_bytes", counts->pool_growth_bytes},
        {"pool_growth_execution", counts->pool_growth_execution},
    };
    json_t *object = must(json_pack("{s:o}", "name", render_json_text(model->name)));
    for (size_t at = 0; at < COUNT_OF(fields); at++) {
        json_object_set_new(object, fields[at].key, figure(fields[at].value));
    }
    return object;
}

static json_t *event_json(const struct memtally_event *event)
{
    char line[MEMTALLY_EVENT_JSON_BYTES];
    memtally_event_json(event, line, sizeof line);
    return must(json_loads(line, 0, NULL));
}

void render_json_models(json_t *object, const struct analysis_process *process)
{
    static const struct observer_snapshot NOTHING;
    const struct observer_snapshot *observed = process->observed ? process->observed : &NOTHING;
    json_t *spans = must(json_array());
    json_t *models = must(json_array());
    json_t *events = must(json_array());
    for (size_t at = 0; at < observed->span_count; at++) {
        json_array_append_new(spans, span_json(&observed->spans[at]));
    }
    for (size_t at = 0; at < observed->model_count; at++) {
        json_array_append_new(models, model_json(&observed->models[at]));
    }
    for (size_t at = 0; at < observed->event_count; at++) {
        json_array_append_new(events, event_json(&observed->events[at].event));
    }
    json_object_set_new(object, "open_spans", spans);
    json_object_set_new(object, "models", models);
    json_object_set_new(object, "events", events);
    json_object_set_new(object, "lost_events",
                        render_json_figure(observer_count_lost(&observed->losses)));
}
