/* The timeline as rows of bars. */
#include <string.h>

#include "analysis/phrases.h"
#include "render/job.h"
#include "text/text.h"
#include "watch/parts.h"

enum { BARS = 48, LEAST_POINTS = 8, LEVELS = 8 };

static uint64_t resident_of(const struct watch_point *point)
{
    return point->resident_bytes;
}

static uint64_t arrays_of(const struct watch_point *point)
{
    return point->array_bytes + point->device_array_bytes;
}

/* Each bar is the most in its stretch, or the one before if it has no sample. Returns the top. */
static uint64_t add_row(struct layout_table *table, const struct reader_watch *watch,
                        const char *name, uint64_t (*figure_of)(const struct watch_point *))
{
    static const char *const levels[LEVELS] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    uint64_t start_ns = watch->points->monotonic_ns;
    uint64_t bar_ns = (watch->points[watch->point_count - 1].monotonic_ns - start_ns) / BARS + 1;
    uint64_t bars[BARS];
    memset(bars, 0xff, sizeof bars);
    uint64_t most = 0;
    for (size_t at = 0; at < watch->point_count; at++) {
        const struct watch_point *point = &watch->points[at];
        uint64_t *bar = &bars[(point->monotonic_ns - start_ns) / bar_ns];
        *bar = bytes_max_known(*bar, figure_of(point));
        most = bytes_max_known(most, *bar);
    }
    if (!most) {
        return 0;
    }
    char text[BARS * sizeof "█"];
    char *end = text;
    uint64_t height = 0;
    for (size_t at = 0; at < BARS; at++) {
        height = bars[at] == FORMAT_UNKNOWN ? height : bars[at];
        end = stpcpy(end, levels[height / (most / LEVELS + 1)]);
    }
    char size[TEXT_SIZE_BYTES];
    layout_cell(table, "%s", name);
    layout_cell(table, "%s", text);
    layout_cell(table, "to %s", text_size(most, size));
    return most;
}

void render_text_timeline(const struct layout *layout, const struct analysis *analysis)
{
    static const struct layout_column columns[] = {{0}, {.least_width = 8, .keep_end = true}, {0}};
    const struct reader_watch *watch = analysis->job.watch;
    if (!watch || watch->point_count < LEAST_POINTS) {
        return;
    }
    char duration[PHRASE_DURATION_BYTES];
    phrase_duration(
        watch->points[watch->point_count - 1].monotonic_ns - watch->points->monotonic_ns, duration);
    fputc('\n', layout->out);
    layout_paragraph(layout, LAYOUT_STRONG, "", "As sampled over %s:", duration);
    struct layout_table table = {columns, 3, 2};
    uint64_t sampled = add_row(&table, watch, "resident", resident_of);
    add_row(&table, watch, "arrays", arrays_of);
    layout_table(layout, &table);
    uint64_t peak = bytes_max_known(analysis->job.peak_resident_bytes, 0);
    char size[TEXT_SIZE_BYTES];
    if (peak > sampled + sampled / 100) {
        layout_paragraph(layout, LAYOUT_FAINT, "  ", "The peak of %s fell between samples.",
                         text_size(peak, size));
    }
}
