#include "render/findings.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "render/json.h"
#include "support/memory.h"

enum { MOST_FINDINGS = 3 };

static bool is_same_trouble(const struct analysis_finding *first,
                            const struct analysis_finding *second)
{
    return first->cause == second->cause && first->pid != second->pid &&
           first->line == second->line &&
           (first->file && second->file ? strcmp(first->file, second->file) == 0
                                        : first->file == second->file);
}

static size_t count_alike(const struct analysis *analysis, size_t index, size_t end)
{
    size_t count = 0;
    for (size_t at = 0; at < end; at++) {
        count += is_same_trouble(&analysis->findings[at], &analysis->findings[index]);
    }
    return count;
}

static void write_finding(const struct layout *layout, const struct analysis *analysis,
                          size_t index)
{
    const struct analysis_finding *finding = &analysis->findings[index];
    size_t others = count_alike(analysis, index, analysis->finding_count);
    char whose[80] = "";
    if (others) {
        snprintf(whose, sizeof whose, " (Process %" PRIu32 ", and %zu more like it.)", finding->pid,
                 others);
    } else if (finding->pid != analysis->processes->pid &&
               finding->cause != ANALYSIS_WORKER_COPIES) {
        snprintf(whose, sizeof whose, " (Process %" PRIu32 ".)", finding->pid);
    }
    fputc('\n', layout->out);
    layout_paragraph(layout, LAYOUT_STRONG, "> ", "%s", finding->headline);
    layout_paragraph(layout, LAYOUT_PLAIN, "  ", "%s%s", finding->evidence, whose);
    layout_paragraph(layout, LAYOUT_PLAIN, "  Fix: ", "%s", finding->fix);
}

void render_text_findings(const struct layout *layout, const struct analysis *analysis)
{
    size_t most = analysis->options.top ? MOST_FINDINGS : SIZE_MAX;
    size_t count = 0;
    for (size_t at = 0; at < analysis->finding_count; at++) {
        if (!count_alike(analysis, at, at) && count++ < most) {
            write_finding(layout, analysis, at);
        }
    }
    if (count > most) {
        layout_paragraph(layout, LAYOUT_FAINT, "", "and %zu more (--top 0 lists all)",
                         count - most);
    }
}

static json_t *finding_json(const struct analysis_finding *finding)
{
    char *text = must_format("%s %s %s", finding->headline, finding->evidence, finding->fix);
    const struct {
        const char *key;
        json_t *value;
    } fields[] = {
        {"kind", render_json_text(analysis_finding_kind(finding->cause))},
        {"cause", render_json_text(analysis_cause_name(finding->cause))},
        {"text", render_json_text(text)},
        {"headline", render_json_text(finding->headline)},
        {"evidence", render_json_text(finding->evidence)},
        {"fix", render_json_text(finding->fix)},
        {"pid", render_json_figure(finding->pid)},
        {"file", render_json_text(finding->file)},
        {"line", render_json_figure(finding->line ? finding->line : FORMAT_UNKNOWN)},
        {"bytes", render_json_figure(finding->bytes ? finding->bytes : FORMAT_UNKNOWN)},
        {"bytes_per_pass", render_json_figure(finding->bytes_per_pass)},
        {"bytes_per_second", render_json_figure(finding->bytes_per_second)},
        {"seconds_left", render_json_figure(finding->seconds_left)},
    };
    free(text);
    json_t *object = must(json_object());
    for (size_t at = 0; at < COUNT_OF(fields); at++) {
        json_object_set_new(object, fields[at].key, fields[at].value);
    }
    return object;
}

json_t *render_json_findings(const struct analysis *analysis)
{
    json_t *findings = must(json_array());
    for (size_t at = 0; at < analysis->finding_count; at++) {
        json_array_append_new(findings, finding_json(&analysis->findings[at]));
    }
    return findings;
}
