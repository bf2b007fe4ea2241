/* The run file: its timeline over a long run, and its reader on damaged bytes. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/analysis.h"
#include "render/json.h"
#include "render/text.h"
#include "support/memory.h"
#include "watch/internal.h"

enum { ENTRIES = 3, FILE_BYTES = WATCH_HEADER_BYTES + ENTRIES * WATCH_PROCESS_BYTES };

#define STEP_NS (10 * MILLISECOND_NS)

static struct watch_header *make_header(void)
{
    struct watch_header *header = must_allocate(1, FILE_BYTES);
    memcpy(header->magic, WATCH_MAGIC, sizeof header->magic);
    header->version = WATCH_VERSION;
    return header;
}

static struct watch_process *entry_at(struct watch_header *header, size_t index)
{
    return (void *)((char *)header + WATCH_HEADER_BYTES + index * WATCH_PROCESS_BYTES);
}

static void hours_keep_their_peaks_and_the_last_seconds_keep_every_sample(void **state)
{
    (void)state;
    enum { STEPS = 1000000, SPIKE_EVERY = 77777 };
    struct watch_header *header = make_header();
    struct watch_process *entry = entry_at(header, 0);
    entry->serial = 1;
    header->process_count = 1;
    for (uint64_t step = 1; step <= STEPS; step++) {
        uint64_t bytes = step % SPIKE_EVERY ? step % 100 : 1000 + step;
        timeline_add(header, &(struct watch_point){.monotonic_ns = step * STEP_NS,
                                                   .resident_bytes = bytes,
                                                   .remaining_bytes = step == 5 ? 1 : 99});
        timeline_add_to_series(entry, &(struct watch_sample){step * STEP_NS, .resident = {bytes}});
    }
    struct reader_watch *watch = reader_watch_parse(header, FILE_BYTES);
    uint64_t spikes = 0;
    for (const struct watch_point *point = watch->points;
         point < watch->points + watch->point_count; point++) {
        if (point->resident_bytes > 1000) {
            assert_int_equal(point->monotonic_ns, ++spikes * SPIKE_EVERY * STEP_NS);
        }
    }
    assert_int_equal(spikes, STEPS / SPIKE_EVERY);
    assert_int_equal(watch->peak.resident_bytes, 1000 + spikes * SPIKE_EVERY);
    assert_int_equal(watch->points->remaining_bytes, 1);
    assert_in_range(watch->point_count, 1000 + WATCH_TIMELINE_POINTS / 2, 1536);
    for (uint64_t back = 0; back < 1000; back++) {
        assert_int_equal(watch->points[watch->point_count - 1 - back].monotonic_ns,
                         (STEPS - back) * STEP_NS);
    }
    const struct watch_series *series = &watch->processes->series;
    assert_in_range(series->count, WATCH_SERIES_POINTS / 2, WATCH_SERIES_POINTS);
    for (uint32_t at = 0; at < series->count; at++) {
        spikes -= series->points[at].resident_bytes > 1000;
    }
    assert_int_equal(spikes, 0);
    reader_watch_free(watch);
    free(header);
}

static void report_on(const struct watch_header *header, FILE *out)
{
    struct reader_run *run = must_allocate(1, sizeof *run);
    run->id = run->path = must_format("run");
    run->watch = reader_watch_parse(header, FILE_BYTES);
    char *error = NULL;
    struct analysis *analysis = analysis_of(run, &(struct analysis_options){.top = 5}, &error);
    free(error);
    for (size_t at = 0; analysis && at < analysis->process_count; at++) {
        const struct job_host *host = &analysis->processes[at].host;
        uint64_t left = host->resident_bytes;
        for (enum job_part part = 0; left != FORMAT_UNKNOWN && part < JOB_PART_COUNT; part++) {
            uint64_t bytes = host->parts[part] == FORMAT_UNKNOWN ? 0 : host->parts[part];
            assert_true(bytes <= left);
            left -= bytes;
        }
        assert_true(left == 0 || left == FORMAT_UNKNOWN);
    }
    if (analysis) {
        render_text(out, analysis);
        render_json(out, analysis);
        analysis_free(analysis);
    }
}

static void scramble(void *memory, size_t bytes, unsigned short seed[3])
{
    static const uint64_t words[] = {1,           2,           7,         9,         1 << 30,
                                     0x200000001, 0x900000002, INT64_MAX, UINT64_MAX};
    for (size_t at = 0; at + 8 <= bytes; at += 8) {
        if (nrand48(seed) % 2) {
            memcpy((char *)memory + at, &words[(size_t)nrand48(seed) % COUNT_OF(words)], 8);
        }
    }
}

static void any_bytes_give_a_report_whose_parts_sum(void **state)
{
    (void)state;
    FILE *out = fopen("/dev/null", "w");
    unsigned short seed[3] = {1, 2, 3};
    for (int round = 0; round < 400; round++) {
        struct watch_header *header = make_header();
        size_t start = offsetof(struct watch_header, identity);
        scramble((char *)header + start, FILE_BYTES - start, seed);
        header->process_count = (uint32_t)round;
        for (size_t at = 0; round % 2 && at < ENTRIES; at++) {
            struct watch_process *entry = entry_at(header, at);
            entry->ending.how = WATCH_SIGNALLED;
            entry->ending.code = (uint32_t)round % 16;
            entry->last[0].resident = entry->last[1].resident = (struct format_resident){9, 9, 9};
        }
        report_on(header, out);
        free(header);
    }
    fclose(out);
}

/* Run files outlast releases. A new field goes into slack or a reserved word, and moves nothing. */
static void the_layout_stays_put(void **state)
{
    (void)state;
    assert_int_equal(sizeof(struct watch_ending), 384);
    assert_int_equal(sizeof(struct watch_sample), 152);
    assert_int_equal(offsetof(struct watch_header, retired_with_events), 166352);
    assert_int_equal(offsetof(struct watch_process, gpus), 16256);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hours_keep_their_peaks_and_the_last_seconds_keep_every_sample),
        cmocka_unit_test(any_bytes_give_a_report_whose_parts_sum),
        cmocka_unit_test(the_layout_stays_put),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
