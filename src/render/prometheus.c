/* Prometheus's text format. A figure that is not known has no sample. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/dictionary.h"
#include "analysis/gpu.h"
#include "analysis/lines.h"
#include "analysis/models.h"
#include "render/export.h"
#include "render/layout.h"
#include "support/memory.h"

/* Each line is a series of its own, so only the largest are written. */
enum { MOST_LINES = 20 };

// clang-format off
#define METRICS(X) \
    X(RUN, "run_info", "The program, how it ended, and whether for lack of memory.") \
    X(COMPLETE, "complete", "1 unless something went unrecorded.") \
    X(LIMIT, "limit_bytes", "The tightest limit on memory.") \
    X(REMAINING, "remaining_bytes", "Room left under the tightest limit.") \
    X(JOB_PEAK, "job_peak_resident_bytes", "The most that all processes held at once.") \
    X(RESIDENT, "resident_bytes", "A process's resident memory, in parts that sum to it.") \
    X(PEAK_RESIDENT, "peak_resident_bytes", "A process's highest resident memory.") \
    X(ARRAY_BYTES, "array_bytes", "The size of live arrays.") \
    X(ARRAYS, "arrays", "The number of live arrays.") \
    X(PEAK_ARRAY, "peak_array_bytes", "The highest size of live arrays.") \
    X(POOL, "pool_bytes", "What a device's allocator has reserved.") \
    X(DEVICE_LIMIT, "device_limit_bytes", "The most that a device's allocator may reserve.") \
    X(DEVICE_ROOM, "device_room_bytes", "How much more a device's arrays could take.") \
    X(GPU_USED, "gpu_used_bytes", "A GPU's memory in use, in parts, as one process sees it.") \
    X(GPU_TOTAL, "gpu_capacity_bytes", "All of a GPU's memory.") \
    X(FINDING, "finding_bytes", "What is at stake in each finding.") \
    X(FAILURES, "allocation_failures_total", "Allocations that failed.") \
    X(COMPILES, "model_compiles_total", "Compiles of a model.") \
    X(EXECUTIONS, "model_executions_total", "Executions of a model.") \
    X(LINE, "line_bytes", "Live bytes from each of the largest source lines.")
// clang-format on

#define ENUMERATE(id, name, help) id,
#define DESCRIBE(id, name, help) {name, help},
enum metric { METRICS(ENUMERATE) METRIC_COUNT };
static const struct {
    const char *name;
    const char *help;
} DESCRIPTIONS[] = {METRICS(DESCRIBE)};

/* A metric's samples must stand together, so the run is walked once for each. */
struct writer {
    FILE *out;
    const struct analysis *analysis;
    enum metric metric;
    /* Names can differ and yet be written alike, and a scraper refuses a repeated series. */
    struct dictionary series;
};

static void write_label(FILE *out, const char *name, const char *value)
{
    char *text = layout_escape(value ? value : "");
    fprintf(out, "%s=\"", name);
    for (const char *at = text; *at; at++) {
        fprintf(out, "%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
    }
    fputc('"', out);
    free(text);
}

/* `labels` has names and values by turns, and ends with a NULL name. */
static void write_sample(struct writer *writer, enum metric metric, uint64_t value,
                         const char *const *labels)
{
    if (metric != writer->metric || value > INT64_MAX) {
        return;
    }
    const char *name = DESCRIPTIONS[metric].name;
    if (!writer->series.count) {
        fprintf(writer->out, "# HELP memtally_%s %s\n# TYPE memtally_%s %s\n", name,
                DESCRIPTIONS[metric].help, name, strstr(name, "_total") ? "counter" : "gauge");
    }
    char *series;
    size_t size;
    FILE *out = must(open_memstream(&series, &size));
    write_label(out, "run", writer->analysis->run->id);
    for (; *labels; labels += 2) {
        fputc(',', out);
        write_label(out, labels[0], labels[1]);
    }
    fclose(out);
    size_t known = writer->series.count;
    if (dictionary_add_text(&writer->series, must(series)) == known) {
        fprintf(writer->out, "memtally_%s{%s} %" PRIu64 "\n", name, series, value);
    }
    free(series);
}

#define SAMPLE(metric, value, ...)                                                                 \
    write_sample(writer, metric, (uint64_t)(value), (const char *[]){__VA_ARGS__, NULL})

static void write_process(struct writer *writer, const struct analysis_process *process)
{
    char pid[16];
    snprintf(pid, sizeof pid, "%" PRIu32, process->pid);
    for (enum job_part part = 0; part < JOB_PART_COUNT; part++) {
        SAMPLE(RESIDENT, process->host.parts[part], "pid", pid, "part", job_part_name(part));
    }
    SAMPLE(PEAK_RESIDENT, process->host.peak_resident_bytes, "pid", pid);
    SAMPLE(FAILURES, process->file ? process->failure.count : FORMAT_UNKNOWN, "pid", pid);
    for (size_t at = 0; at < process->device_count; at++) {
        const struct analysis_device *device = &process->devices[at];
        SAMPLE(ARRAY_BYTES, device->array_bytes, "pid", pid, "device", device->name);
        SAMPLE(ARRAYS, device->array_count, "pid", pid, "device", device->name);
        SAMPLE(PEAK_ARRAY, device->peak_array_bytes, "pid", pid, "device", device->name);
        SAMPLE(POOL, device->pool.reserved_bytes, "pid", pid, "device", device->name);
        SAMPLE(DEVICE_LIMIT, device->pool.limit_bytes, "pid", pid, "device", device->name);
        SAMPLE(DEVICE_ROOM, device->room_bytes, "pid", pid, "device", device->name);
    }
    for (size_t at = 0; at < process->gpu_count; at++) {
        const struct gpu *gpu = &process->gpus[at];
        SAMPLE(GPU_TOTAL, gpu->breakdown.total_bytes, "pid", pid, "device", gpu->device);
        for (enum gpu_part part = 0; part < GPU_PART_COUNT; part++) {
            SAMPLE(GPU_USED, gpu->breakdown.parts[part], "pid", pid, "device", gpu->device, "part",
                   gpu_part_name(part));
        }
    }
    for (size_t at = 0; process->observed && at < process->observed->model_count; at++) {
        const struct observer_model *model = &process->observed->models[at];
        SAMPLE(COMPILES, model->counts.compiles, "pid", pid, "model", model->name);
        SAMPLE(EXECUTIONS, model->counts.executions, "pid", pid, "model", model->name);
    }
}

static void write_line(struct writer *writer, const struct lines_line *line)
{
    const struct analysis_group *group = line->largest;
    char number[16];
    snprintf(number, sizeof number, "%.0" PRIu32, group->place.line);
    SAMPLE(LINE, line->bytes, "file", group->place.file, "line", number, "function",
           group->place.function, "kind", analysis_kind_name(group->ledger->kind), "device",
           group->ledger->device);
}

static void write_finding(struct writer *writer, const struct analysis_finding *finding)
{
    char pid[16];
    char line[16];
    snprintf(pid, sizeof pid, "%" PRIu32, finding->pid);
    snprintf(line, sizeof line, "%.0" PRIu32, finding->line);
    SAMPLE(FINDING, finding->bytes, "pid", pid, "cause", analysis_cause_name(finding->cause),
           "file", finding->file, "line", line);
}

static void write_run(struct writer *writer)
{
    const struct analysis *analysis = writer->analysis;
    const struct job *job = &analysis->job;
    SAMPLE(RUN, 1, "program", analysis->title, "end", analysis_how_name(analysis->end.how), "oom",
           job_oom_name(job->verdict.oom));
    SAMPLE(COMPLETE, !analysis->gap_count, NULL);
    SAMPLE(JOB_PEAK, job->peak_resident_bytes, NULL);
    if (job->limit && !job->limit->partial) {
        SAMPLE(LIMIT, job->limit->limit_bytes, NULL);
        SAMPLE(REMAINING, job->limit->remaining_bytes, NULL);
    }
    for (size_t at = 0; at < analysis->process_count; at++) {
        write_process(writer, &analysis->processes[at]);
    }
    for (size_t at = 0; at < analysis->finding_count; at++) {
        write_finding(writer, &analysis->findings[at]);
    }
}

void render_prometheus(FILE *out, const struct analysis *analysis)
{
    struct lines lines = lines_of(analysis);
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++) {
        struct writer writer = {out, analysis, metric};
        write_run(&writer);
        for (size_t at = 0; at < lines.count && at < MOST_LINES; at++) {
            write_line(&writer, &lines.lines[at]);
        }
        dictionary_free(&writer.series);
    }
    free(lines.lines);
}
