#include <inttypes.h>
#include <stdlib.h>

#include "analysis/phrases.h"
#include "render/gpu.h"
#include "support/memory.h"
#include "text/text.h"

enum { MOST_GPUS = 8 };

void render_text_gpu_failure(const struct layout *layout, const struct analysis_process *process)
{
    static const struct layout_column columns[] = {{"pins", true},
                                                   {"with", true},
                                                   {"arrays", true},
                                                   {"line", .least_width = 20, .keep_end = true}};
    const struct gpu_failure *failure = gpus_failure(process);
    if (!failure) {
        return;
    }
    layout_paragraph(layout, LAYOUT_STRONG, "", "%s", failure->explanation);
    if (failure->cause != GPU_CAUSE_FRAGMENTATION || !failure->pin_count) {
        return;
    }
    layout_paragraph(layout, LAYOUT_PLAIN, "",
                     "These lines keep the pool's free memory in pieces:");
    struct layout_table table = {columns, COUNT_OF(columns), 2};
    for (const struct gpu_pin *pin = failure->pins; pin < failure->pins + failure->pin_count;
         pin++) {
        char *place = phrase_place(&pin->place);
        layout_size_cell(&table, pin->pinned_bytes);
        layout_size_cell(&table, pin->array_bytes);
        layout_cell(&table, "%" PRIu64, pin->array_count);
        layout_cell(&table, "%s", place);
        free(place);
    }
    layout_table(layout, &table);
}

static void write_heading(const struct layout *layout, const struct analysis *analysis,
                          const struct analysis_process *process, const struct gpu *gpu)
{
    char number[48] = "";
    char who[32] = "";
    char used[TEXT_SIZE_BYTES];
    char total[TEXT_SIZE_BYTES];
    if (gpu->index != FORMAT_UNKNOWN) {
        snprintf(number, sizeof number, " (GPU %" PRIu64 " in nvidia-smi)", gpu->index);
    }
    if (analysis->process_count > 1) {
        snprintf(who, sizeof who, " of process %" PRIu32, process->pid);
    }
    fputc('\n', layout->out);
    if (gpu->breakdown.used_bytes == FORMAT_UNKNOWN) {
        layout_paragraph(layout, LAYOUT_STRONG, "",
                         "%s%s%s, with no reading from NVML:", gpu->device, who, number);
    } else {
        layout_paragraph(layout, LAYOUT_STRONG, "", "%s%s%s: %s used of %s", gpu->device, who,
                         number, text_size(gpu->breakdown.used_bytes, used),
                         text_size(gpu->breakdown.total_bytes, total));
    }
}

static void add_note_cell(struct layout_table *table, const struct gpu_breakdown *breakdown,
                          enum gpu_part part)
{
    char size[TEXT_SIZE_BYTES];
    bool is_outside = part == GPU_PART_OUTSIDE_POOL || part == GPU_PART_UNATTRIBUTED;
    if (part == GPU_PART_CACHED && breakdown->largest_hole_bytes != FORMAT_UNKNOWN) {
        layout_cell(table, "largest hole %s", text_size(breakdown->largest_hole_bytes, size));
    } else if (is_outside && breakdown->driver_bytes) {
        layout_cell(table, "%s in driver allocations", text_size(breakdown->driver_bytes, size));
    } else {
        layout_cell(table, "%s", part == GPU_PART_OUTSIDE_POOL ? "the context and its code" : "");
    }
}

static void write_parts(const struct layout *layout, const struct gpu_breakdown *breakdown)
{
    static const struct layout_column columns[] = {{.align_right = true}, {0}, {.least_width = 12}};
    static const char *const names[] = {"live arrays",
                                        "rounding",
                                        "cached in the pool",
                                        "outside the pool",
                                        "other processes of this job",
                                        "other processes",
                                        "outside the pool, or other processes"};
    struct layout_table table = {columns, COUNT_OF(columns), 2};
    for (enum gpu_part part = 0; part < GPU_PART_COUNT; part++) {
        if (breakdown->parts[part] && breakdown->parts[part] != FORMAT_UNKNOWN) {
            layout_size_cell(&table, breakdown->parts[part]);
            layout_cell(&table, "%s", names[part]);
            add_note_cell(&table, breakdown, part);
        }
    }
    if (breakdown->used_bytes == FORMAT_UNKNOWN) {
        layout_size_cell(&table, breakdown->driver_bytes);
        layout_cell(&table, "in driver allocations outside the pool");
        layout_cell(&table, "%s", "");
    }
    layout_table(layout, &table);
}

void render_text_gpus(const struct layout *layout, const struct analysis *analysis)
{
    size_t count = 0;
    for (size_t at = 0; at < analysis->process_count; at++) {
        const struct analysis_process *process = &analysis->processes[at];
        for (size_t index = 0; index < process->gpu_count; index++) {
            const struct gpu *gpu = &process->gpus[index];
            if (gpu->failure || !analysis->options.top || count++ < MOST_GPUS) {
                write_heading(layout, analysis, process, gpu);
                write_parts(layout, &gpu->breakdown);
            }
        }
    }
    if (count > MOST_GPUS) {
        layout_paragraph(layout, LAYOUT_FAINT, "", "and %zu more GPUs (--top 0 lists all)",
                         count - MOST_GPUS);
    }
}
