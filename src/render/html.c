/*
 * The data that src/web/report.js draws. Each list is filled, largest first, until its share of
 * the page is spent, so that the page stays under 2 MB whatever the run holds.
 */
#include "render/html.h"

#include <stdlib.h>
#include <string.h>

#include "analysis/dictionary.h"
#include "analysis/intervals.h"
#include "analysis/models.h"
#include "analysis/phrases.h"
#include "analysis/stacks.h"
#include "render/json.h"
#include "render/page.h"
#include "render/text.h"
#include "support/memory.h"

/* In bytes of the page. The first three are for each moment. */
enum {
    GROUP_ROOM = 200000,
    STACK_ROOM = 180000,
    PROCESS_ROOM = 60000,
    SPAN_ROOM = 60000,
    NOTE_ROOM = 20000,
    /* Longer text is cut, so that one deep stack cannot overrun a share by much. */
    LONGEST_FRAME_TEXT = 200,
};

struct html_report {
    json_t *data;
    char *title;
    /* Each has the same order as the array of that name in `data`. */
    struct dictionary texts;
    struct dictionary frames;
    struct dictionary calls;
    int64_t room;
};

/* Returns false, and leaves the item out, if there was no room left. */
static bool append(struct html_report *report, json_t *array, json_t *item)
{
    report->room -= (int64_t)page_bytes(must(item));
    if (report->room < 0) {
        json_decref(item);
        return false;
    }
    return json_array_append_new(array, item) == 0;
}

/* Numbers `key`. A new one needs its row, and then this returns the array to add it to. */
static json_t *number_in(struct html_report *report, struct dictionary *dictionary,
                         const char *name, const void *key, size_t bytes, uint32_t *number)
{
    size_t known = dictionary->count;
    *number = dictionary_add(dictionary, key, bytes);
    return *number < known ? NULL : json_object_get(report->data, name);
}

static void add_row(struct html_report *report, json_t *table, json_t *row)
{
    report->room -= (int64_t)page_bytes(must(row));
    json_array_append_new(table, row);
}

static uint32_t text_number(struct html_report *report, const char *text)
{
    uint32_t number;
    text = text ? text : "";
    json_t *table = number_in(report, &report->texts, "texts", text, strlen(text), &number);
    if (table) {
        add_row(report, table, render_json_text(text));
    }
    return number;
}

/* A path keeps its end, and other text its start. */
static uint32_t short_text_number(struct html_report *report, const char *text, bool is_path)
{
    size_t length = text ? strlen(text) : 0;
    if (length <= LONGEST_FRAME_TEXT) {
        return text_number(report, text);
    }
    const char *cut = text + (is_path ? length - LONGEST_FRAME_TEXT : LONGEST_FRAME_TEXT);
    /* Not in the middle of a character. */
    for (int step = 0; step < 3 && (*cut & 0xC0) == 0x80; step++) {
        cut++;
    }
    char *shortened =
        is_path ? must_format("…%s", cut) : must_format("%.*s…", (int)(cut - text), text);
    uint32_t number = text_number(report, shortened);
    free(shortened);
    return number;
}

/* A frame is [file, function, line, source, whether the source was found, whether the user's]. */
static uint32_t frame_number(struct html_report *report, const struct analysis_process *process,
                             const struct analysis_place *place)
{
    uint32_t key[3];
    key[0] = short_text_number(report, place->file, true);
    key[1] = short_text_number(report, stacks_frame_name(place), false);
    key[2] = place->line;
    uint32_t number;
    json_t *table = number_in(report, &report->frames, "frames", key, sizeof key, &number);
    if (table) {
        struct source_line source = analysis_source(process, place);
        uint32_t quote = short_text_number(report, source_describe(&source), false);
        add_row(report, table,
                json_pack("[iiIiii]", key[0], key[1], (json_int_t)key[2], quote,
                          source.state == SOURCE_FOUND, stacks_is_users(place)));
    }
    return number;
}

/* A call is [its caller or -1, its frame]. Returns the innermost, or -1. */
static int call_number(struct html_report *report, const struct stacks_share *share)
{
    struct analysis_place places[FORMAT_MAX_FRAMES];
    int call = -1;
    for (size_t at = stacks_frames(share, places); at-- && report->room > 0;) {
        int key[] = {call, (int)frame_number(report, share->group->process, &places[at])};
        uint32_t number;
        json_t *table = number_in(report, &report->calls, "calls", key, sizeof key, &number);
        if (table) {
            add_row(report, table, json_pack("[ii]", key[0], key[1]));
        }
        call = (int)number;
    }
    return call;
}

static json_t *without_nulls(json_t *object)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(object, next, key, value)
    {
        if (json_is_null(value)) {
            json_object_del(object, key);
        }
    }
    return object;
}

static json_t *group_json(struct html_report *report, const struct analysis_group *group)
{
    struct analysis_group named = *group;
    named.module = analysis_module(group);
    named.label = analysis_label(group);
    json_t *object = without_nulls(render_json_group(&named));
    static const char *const in_frame[] = {"file", "line", "function", "object"};
    for (size_t at = 0; at < COUNT_OF(in_frame); at++) {
        json_object_del(object, in_frame[at]);
    }
    struct stacks stacks = stacks_of_group(group);
    uint32_t frame = frame_number(report, group->process, &group->place);
    json_object_update_new(object, json_pack("{si si so}", "frame", frame, "call",
                                             call_number(report, stacks.shares), "stacks",
                                             render_json_figure(stacks.count)));
    free(stacks.shares);
    return object;
}

static json_t *rest_json(uint64_t count, uint64_t bytes)
{
    return json_pack("{so so}", "count", render_json_figure(count), "bytes",
                     render_json_figure(bytes));
}

static void add_groups(struct html_report *report, json_t *moment, const struct analysis *analysis)
{
    json_t *groups = must(json_array());
    report->room = GROUP_ROOM;
    size_t shown = 0;
    while (shown < analysis->shown_count &&
           append(report, groups, group_json(report, &analysis->groups[shown]))) {
        shown++;
    }
    uint64_t rest = analysis_bytes_from(analysis, shown);
    json_object_set_new(moment, "groups", groups);
    json_object_set_new(moment, "other_groups", rest_json(analysis->group_count - shown, rest));
}

/* A share is [call, module, operation, kind, device, role, bytes, count]. Call -2 is the rest. */
static json_t *share_json(struct html_report *report, const struct stacks_share *share,
                          bool is_rest)
{
    const struct analysis_group *group = share->group;
    uint32_t kind = text_number(report, analysis_kind_name(group->ledger->kind));
    uint32_t device = text_number(report, group->ledger->device);
    uint32_t role = text_number(report, is_rest ? NULL : analysis_role_name(group->role));
    uint32_t module = short_text_number(report, is_rest ? NULL : stacks_module(share), false);
    uint32_t operation = short_text_number(
        report, is_rest ? NULL : analysis_string(group->process, share->example->operation), false);
    return json_pack("[iiiiiioo]", is_rest ? -2 : call_number(report, share), module, operation,
                     kind, device, role, render_json_figure(share->bytes),
                     render_json_figure(share->count));
}

/* Those that do not fit are summed by kind and device, so that the graph's total is right. */
static void add_rest(struct html_report *report, json_t *shares, struct stacks_share *rest,
                     size_t count)
{
    struct dictionary ledgers = {0};
    for (size_t at = 0; at < count; at++) {
        struct stacks_share share = rest[at];
        char key[FORMAT_DEVICE_BYTES + 1] = {(char)share.group->ledger->kind};
        memcpy(key + 1, share.group->ledger->device, strlen(share.group->ledger->device));
        size_t known = ledgers.count;
        struct stacks_share *sum = &rest[dictionary_add(&ledgers, key, sizeof key)];
        if (ledgers.count == known) {
            share.bytes += sum->bytes;
            share.count += sum->count;
        }
        *sum = share;
    }
    for (size_t at = 0; at < ledgers.count && at < FORMAT_MAX_LEDGERS; at++) {
        json_array_append_new(shares, share_json(report, &rest[at], true));
    }
    dictionary_free(&ledgers);
}

static void add_shares(struct html_report *report, json_t *moment, const struct analysis *analysis)
{
    json_t *shares = must(json_array());
    struct stacks stacks = stacks_of_analysis(analysis);
    report->room = STACK_ROOM;
    size_t shown = 0;
    while (shown < stacks.count &&
           append(report, shares, share_json(report, &stacks.shares[shown], false))) {
        shown++;
    }
    if (shown < stacks.count) {
        add_rest(report, shares, &stacks.shares[shown], stacks.count - shown);
    }
    free(stacks.shares);
    json_object_set_new(moment, "shares", shares);
}

/* Leaves a list as much of its start as fits in `room`. */
static void trim(struct html_report *report, json_t *object, const char *key, int64_t room)
{
    json_t *all = json_object_get(object, key);
    json_t *kept = must(json_array());
    report->room = room;
    for (size_t at = 0; at < json_array_size(all) && report->room >= 0; at++) {
        append(report, kept, json_incref(json_array_get(all, at)));
    }
    json_object_set_new(object, key, kept);
}

static json_int_t peak_of(const json_t *process)
{
    return json_integer_value(
        json_object_get(json_object_get(process, "host"), "peak_resident_bytes"));
}

static int largest_first(const void *left, const void *right)
{
    json_int_t first = peak_of(*(json_t *const *)left);
    json_int_t second = peak_of(*(json_t *const *)right);
    return (first < second) - (first > second);
}

static json_t *owned_text(char *text)
{
    json_t *json = render_json_text(text);
    free(text);
    return json;
}

static void add_processes(struct html_report *report, json_t *moment, const json_t *summary,
                          const struct analysis *analysis)
{
    size_t count = analysis->process_count;
    json_t **sorted = must_allocate(count, sizeof *sorted);
    for (size_t at = 0; at < count; at++) {
        const struct analysis_process *process = &analysis->processes[at];
        json_t *object = sorted[at] = json_array_get(json_object_get(summary, "processes"), at);
        json_object_del(object, "events");
        json_object_del(object, "open_spans");
        json_object_set_new(object, "doing", owned_text(models_phrase_open_spans(process)));
        trim(report, object, "models", NOTE_ROOM);
    }
    qsort(sorted, count, sizeof *sorted, largest_first);
    json_t *processes = must(json_array());
    report->room = PROCESS_ROOM;
    for (size_t at = 0; at < count && report->room >= 0; at++) {
        append(report, processes, json_incref(sorted[at]));
    }
    free(sorted);
    json_object_set_new(moment, "other_processes",
                        render_json_figure(count - json_array_size(processes)));
    json_object_set_new(moment, "processes", processes);
}

static void add_moment(struct html_report *report, const struct analysis *analysis,
                       const json_t *summary)
{
    json_t *moment = must(json_pack("{ss}", "heading", render_moment_heading(analysis)));
    add_processes(report, moment, summary, analysis);
    add_groups(report, moment, analysis);
    add_shares(report, moment, analysis);
    json_array_append_new(json_object_get(report->data, "moments"), moment);
}

void html_add_moment(struct html_report *report, const struct analysis *analysis)
{
    json_t *summary = render_json_summary(analysis);
    add_moment(report, analysis, summary);
    json_decref(summary);
}

static int longest_first(const void *left, const void *right)
{
    const struct interval *first = left;
    const struct interval *second = right;
    if (first->is_open != second->is_open) {
        return second->is_open - first->is_open;
    }
    uint64_t first_ns = first->end_ns - first->begin_ns;
    uint64_t second_ns = second->end_ns - second->begin_ns;
    return (first_ns < second_ns) - (first_ns > second_ns);
}

static json_t *spans_json(struct html_report *report, const struct analysis *analysis)
{
    json_t *spans = must(json_array());
    struct intervals list = intervals_of(analysis);
    if (list.intervals) {
        qsort(list.intervals, list.count, sizeof *list.intervals, longest_first);
    }
    report->room = SPAN_ROOM;
    for (size_t at = 0; list.intervals && at < list.count && report->room >= 0; at++) {
        const struct interval *span = &list.intervals[at];
        append(report, spans,
               json_pack("{so si ss so so so so sb sb}", "pid",
                         render_json_figure(span->process->pid), "lane", span->lane, "kind",
                         span->kind, "name", render_json_text(span->name), "begin_ns",
                         render_json_figure(span->begin_ns), "end_ns",
                         render_json_figure(span->end_ns), "peak_array_bytes",
                         render_json_figure(span->peak_array_bytes), "open", span->is_open,
                         "failed", span->has_failed));
    }
    free(list.intervals);
    return spans;
}

static void quote_findings(struct html_report *report, json_t *findings,
                           const struct analysis *analysis)
{
    for (size_t at = 0; at < json_array_size(findings); at++) {
        const struct analysis_finding *finding = &analysis->findings[at];
        struct analysis_place place = {.file = finding->file, .line = finding->line};
        for (size_t index = 0; place.file && index < analysis->process_count; index++) {
            const struct analysis_process *process = &analysis->processes[index];
            if (process->pid == finding->pid && process->file) {
                json_object_set_new(json_array_get(findings, at), "frame",
                                    json_integer(frame_number(report, process, &place)));
            }
        }
    }
}

struct html_report *html_begin(const struct analysis *analysis)
{
    struct html_report *report = must_allocate(1, sizeof *report);
    report->title = must_format("%s - memtally", analysis->title ? analysis->title : "A run");
    json_t *summary = render_json_summary(analysis);
    report->data = must(json_pack("{s[] s[] s[] s[] so so so}", "texts", "frames", "calls",
                                  "moments", "headline", owned_text(render_headline(analysis)),
                                  "ended_badly", json_boolean(analysis_ended_badly(&analysis->end)),
                                  "spans", spans_json(report, analysis)));
    add_moment(report, analysis, summary);
    json_object_del(summary, "processes");
    trim(report, summary, "gaps", NOTE_ROOM);
    trim(report, summary, "findings", 2 * NOTE_ROOM);
    quote_findings(report, json_object_get(summary, "findings"), analysis);
    json_object_update_new(report->data, summary);
    return report;
}

void html_finish(FILE *out, struct html_report *report)
{
    static const char *const assets[] = {"report.css",  "chart.js",  "frames.js",
                                         "flame.js",    "groups.js", "breakdown.js",
                                         "timeline.js", "report.js", NULL};
    page_write(out, report->title, assets, report->data);
    json_decref(report->data);
    dictionary_free(&report->texts);
    dictionary_free(&report->frames);
    dictionary_free(&report->calls);
    free(report->title);
    free(report);
}
