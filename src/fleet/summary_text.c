/* The summary for a terminal: first what got worse, then the figures behind that. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "fleet/summary.h"
#include "record/format.h"
#include "render/layout.h"
#include "support/memory.h"
#include "text/text.h"

#define GET json_object_get
#define EACH(item, array)                                                                          \
    for (size_t item##_at = 0; ((item) = json_array_get(array, item##_at)); item##_at++)

static const char *text_or(const json_t *value, const char *otherwise)
{
    return json_is_string(value) ? json_string_value(value) : otherwise;
}

static long long integer(const json_t *object, const char *key)
{
    return json_integer_value(GET(object, key));
}

/* Two significant digits, and never an exponent. */
static void add_percent(struct bytes *text, const json_t *share)
{
    double percent = 100 * json_number_value(share);
    int decimals = percent > 0 ? 1 - (int)floor(log10(percent * 1.005)) : 0;
    bytes_print(text, "%.*f", decimals > 0 ? decimals : 0, percent);
}

/* "1.2% (0.91-1.5)" */
static void add_rate(struct bytes *text, const json_t *rate)
{
    if (!json_is_object(rate)) {
        bytes_print(text, "?");
        return;
    }
    add_percent(text, GET(rate, "estimate"));
    bytes_print(text, "%% (");
    add_percent(text, GET(rate, "low"));
    bytes_print(text, "-");
    add_percent(text, GET(rate, "high"));
    bytes_print(text, ")");
}

static void add_list(struct bytes *text, const char *lead, const json_t *list)
{
    const json_t *item;
    EACH(item, list)
    {
        bytes_print(text, "%s%s", item_at ? ", " : lead, text_or(item, "?"));
    }
}

static void finish_paragraph(const struct layout *layout, enum layout_tone tone, const char *lead,
                             struct bytes *text)
{
    layout_paragraph(layout, tone, lead, "%s", text->data);
    free(text->data);
    *text = (struct bytes){0};
}

static void write_scope(const struct layout *layout, const json_t *summary)
{
    const json_t *filter = GET(summary, "filter");
    struct bytes text = {0};
    long long events = integer(summary, "events");
    bytes_print(&text, "%lld event%s", events, events == 1 ? "" : "s");
    static const char *const EDGES[] = {"since", "until"};
    for (size_t at = 0; at < COUNT_OF(EDGES); at++) {
        if (json_is_string(GET(filter, EDGES[at]))) {
            bytes_print(&text, " %s %s", EDGES[at], json_string_value(GET(filter, EDGES[at])));
        }
    }
    add_list(&text, "; model ", GET(filter, "models"));
    add_list(&text, "; release ", GET(filter, "releases"));
    add_list(&text, "; device class ", GET(filter, "device_classes"));
    add_list(&text, "; tag ", GET(filter, "tags"));
    bytes_print(&text, ".%s", events ? " Rates are followed by their 95% intervals." : "");
    finish_paragraph(layout, LAYOUT_FAINT, "", &text);
    const json_t *gap;
    EACH(gap, GET(summary, "gaps"))
    {
        layout_paragraph(layout, LAYOUT_WARNING, "Missing: ", "%s", json_string_value(gap));
    }
}

static void write_regression(const struct layout *layout, const json_t *regression)
{
    const char *per = text_or(GET(regression, "per"), "");
    const char *first = text_or(json_array_get(GET(regression, "compared_with"), 0), "");
    const char *last = text_or(json_array_get(GET(regression, "compared_with"), 1), "");
    struct bytes text = {0};
    bytes_print(&text, "Release %s made %s worse: ", text_or(GET(regression, "release"), ""),
                text_or(GET(regression, "model"), "runs"));
    add_rate(&text, GET(regression, "after"));
    bytes_print(&text, " of %ss %s%s, up from ", strcmp(per, "compile") == 0 ? "load" : per,
                strcmp(text_or(GET(regression, "of"), ""), "ooms") == 0 ? "run out of memory"
                                                                        : "fail for other reasons",
                strcmp(per, "compile") == 0 ? " while compiling" : "");
    add_rate(&text, GET(regression, "before"));
    bool is_range = strcmp(first, last) != 0;
    bytes_print(&text, " in %s%s%s.", first, is_range ? " to " : "", is_range ? last : "");
    add_list(&text, " The rise is clear on ", GET(regression, "device_classes"));
    bytes_print(&text, "%s", json_array_size(GET(regression, "device_classes")) ? "." : "");
    const char *improved = text_or(GET(regression, "improved_in"), NULL);
    if (improved) {
        bytes_print(&text, " It improved in %s.", improved);
    }
    fputc('\n', layout->out);
    finish_paragraph(layout, improved ? LAYOUT_WARNING : LAYOUT_ALARM, "", &text);
}

static void rate_cell(struct layout_table *table, const json_t *rate)
{
    struct bytes text = {0};
    add_rate(&text, rate);
    layout_cell(table, "%s", text.data);
    free(text.data);
}

static void count_cell(struct layout_table *table, const json_t *count)
{
    static const char PREFIXES[] = "kMGTPE";
    double value = json_number_value(count);
    int power = value < 1e5 ? 0 : (int)(log10(value * 1.0005) / 3);
    if (!json_is_integer(count) || !power) {
        layout_cell(table, json_is_integer(count) ? "%.0f" : "?", value);
    } else {
        layout_cell(table, "%.3g%c", value / pow(1000, power), PREFIXES[power - 1]);
    }
}

static void size_cell(struct layout_table *table, const json_t *size)
{
    layout_size_cell(table,
                     json_is_integer(size) ? (uint64_t)json_integer_value(size) : FORMAT_UNKNOWN);
}

static void add_rates(struct layout_table *table, const json_t *part)
{
    count_cell(table, GET(part, "total"));
    count_cell(table, GET(part, "ooms"));
    rate_cell(table, GET(part, "oom_rate"));
    rate_cell(table, GET(part, "failure_rate"));
}

static void add_sizes(struct layout_table *table, const json_t *part)
{
    size_cell(table, GET(GET(part, "peak_bytes"), "p50"));
    size_cell(table, GET(GET(part, "peak_bytes"), "p99"));
    size_cell(table, GET(GET(part, "remaining_bytes"), "p50"));
    size_cell(table, GET(GET(part, "remaining_bytes"), "p1"));
    size_cell(table, GET(GET(part, "remaining_bytes"), "min"));
}

/* One row for the whole, then the latest releases, then the device classes. */
static void write_breakdown(const struct layout *layout, const json_t *whole, const char *unit,
                            struct layout_table table, size_t top,
                            void (*add_cells)(struct layout_table *, const json_t *))
{
    static const struct {
        const char *list;
        const char *key;
        const char *word;
    } BREAKDOWNS[] = {{"by_release", "release", "release"},
                      {"by_device_class", "device_class", "on"}};
    layout_cell(&table, "all");
    add_cells(&table, GET(whole, unit));
    for (size_t at = 0; at < COUNT_OF(BREAKDOWNS); at++) {
        const json_t *rows = GET(whole, BREAKDOWNS[at].list);
        size_t count = json_array_size(rows);
        const json_t *row;
        EACH(row, rows)
        {
            const char *name = text_or(GET(row, BREAKDOWNS[at].key), count > 1 ? "(none)" : NULL);
            if (name && (at || !top || row_at + top >= count)) {
                layout_cell(&table, "%s %s", BREAKDOWNS[at].word, name);
                add_cells(&table, GET(row, unit));
            }
        }
    }
    layout_table(layout, &table);
}

static void write_rates(const struct layout *layout, const json_t *whole, const char *unit,
                        const char *heading, size_t top)
{
    const struct layout_column columns[] = {{"", .least_width = 12},
                                            {heading, .align_right = true},
                                            {"OOMs", .align_right = true},
                                            {"OOM rate"},
                                            {"failure rate"}};
    write_breakdown(layout, whole, unit, (struct layout_table){columns, COUNT_OF(columns), 2}, top,
                    add_rates);
}

/* Short loads have no sampled execution, but each has a peak of its own. */
static void write_sizes(const struct layout *layout, const json_t *model, size_t top)
{
    const json_t *executions = GET(model, "execution");
    bool by_load = !json_is_integer(GET(GET(executions, "peak_bytes"), "p50")) &&
                   json_is_integer(GET(GET(GET(model, "load"), "remaining_bytes"), "p50"));
    const struct layout_column columns[] = {
        {by_load ? "each load" : "each execution", .least_width = 14},
        {"peak p50", .align_right = true},
        {"p99", .align_right = true},
        {"left p50", .align_right = true},
        {"p1", .align_right = true},
        {"least", .align_right = true}};
    write_breakdown(layout, model, by_load ? "load" : "execution",
                    (struct layout_table){columns, COUNT_OF(columns), 2}, top, add_sizes);
}

static void write_model(const struct layout *layout, const json_t *model, size_t top)
{
    struct bytes text = {0};
    const json_t *loads = GET(model, "load");
    const json_t *compiles = GET(model, "compile");
    fputc('\n', layout->out);
    layout_paragraph(layout, LAYOUT_STRONG, "", "%s", text_or(GET(model, "model"), "(no name)"));
    bytes_print(&text, "Loads that ran out of memory: %lld", integer(loads, "ooms"));
    if (json_is_object(GET(loads, "oom_rate"))) {
        bytes_print(&text, ", or ");
        add_rate(&text, GET(loads, "oom_rate"));
    }
    bytes_print(&text, "; %lld while compiling.", integer(compiles, "ooms"));
    finish_paragraph(layout, LAYOUT_PLAIN, "  ", &text);
    write_rates(layout, model, "execution", "executions", top);
    if (integer(compiles, "failures")) {
        fputc('\n', layout->out);
        write_rates(layout, model, "compile", "compiles", top);
    }
    fputc('\n', layout->out);
    write_sizes(layout, model, top);
}

static void write_death(const struct layout *layout, const json_t *death)
{
    const json_t *example = GET(death, "example");
    const char *span = text_or(GET(example, "span_name"), NULL);
    struct bytes text = {0};
    bytes_print(&text, "%lld (%lld OOM):", integer(death, "count"), integer(death, "ooms"));
    bool has_site = json_is_string(GET(death, "file")) || json_is_string(GET(death, "dtype"));
    if (has_site) {
        char *shape =
            json_is_array(GET(death, "shape")) ? json_dumps(GET(death, "shape"), 0) : NULL;
        bytes_print(&text, " %s", text_or(GET(death, "file"), "unknown line"));
        if (integer(death, "line")) {
            bytes_print(&text, ":%lld", integer(death, "line"));
        }
        bytes_print(&text, ", %s%s%s", text_or(GET(death, "dtype"), "untyped"), shape ? " " : "",
                    shape ? shape : "");
        free(shape);
    } else {
        bytes_print(&text, " no line is known; %s%s %s", span ? "in " : "outside any span",
                    text_or(GET(example, "span_kind"), ""), span ? span : "");
    }
    finish_paragraph(layout, LAYOUT_PLAIN, "  ", &text);

    const char *run = text_or(GET(example, "run"), NULL);
    bytes_print(&text, "for example %s %s", run ? "run" : "event",
                run ? run : text_or(GET(example, "event"), ""));
    const char *const details[][2] = {
        {" on ", text_or(GET(example, "host"), NULL)},
        {", ", text_or(GET(example, "program"), NULL)},
        {", in ", has_site ? span : NULL},
        {", release ", text_or(GET(example, "release"), NULL)},
        {", ", text_or(GET(example, "device_class"), NULL)},
    };
    for (size_t at = 0; at < COUNT_OF(details); at++) {
        if (details[at][1]) {
            bytes_print(&text, "%s%s", details[at][0], details[at][1]);
        }
    }
    if (json_is_integer(GET(example, "bytes"))) {
        bytes_print(&text, ", with %s there",
                    text_size((uint64_t)integer(example, "bytes"), (char[TEXT_SIZE_BYTES]){0}));
    }
    finish_paragraph(layout, LAYOUT_FAINT, "    ", &text);
}

static void write_remainder(const struct layout *layout, size_t all, size_t top, const char *what)
{
    if (top && all > top) {
        fputc('\n', layout->out);
        layout_paragraph(layout, LAYOUT_FAINT, "", "More %s: %zu. --top 0 lists everything.", what,
                         all - top);
    }
}

void summary_write_text(FILE *out, const json_t *summary, size_t top)
{
    struct layout layout = layout_for(out);
    const json_t *item;
    write_scope(&layout, summary);
    EACH(item, GET(summary, "regressions"))
    {
        write_regression(&layout, item);
    }
    if (!json_array_size(GET(summary, "regressions")) && integer(summary, "events")) {
        fputs("\nNo release is clearly worse than those before it.\n", out);
    }
    EACH(item, GET(summary, "models"))
    {
        if (!top || item_at < top) {
            write_model(&layout, item, top);
        }
    }
    write_remainder(&layout, json_array_size(GET(summary, "models")), top, "models");
    if (json_is_object(GET(summary, "runs"))) {
        fputc('\n', out);
        layout_paragraph(&layout, LAYOUT_STRONG, "", "Runs");
        write_rates(&layout, GET(summary, "runs"), "run", "runs", top);
    }
    if (json_array_size(GET(summary, "deaths"))) {
        fputc('\n', out);
        layout_paragraph(&layout, LAYOUT_STRONG, "", "Deaths, by the line that held most");
    }
    EACH(item, GET(summary, "deaths"))
    {
        write_death(&layout, item);
    }
    write_remainder(&layout, (size_t)integer(summary, "death_groups"), top, "kinds of death");
}
