/* Peaks, counts, limits, bad input, and what a reader finds. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "observer/settings.h"
#include "observer_fixture.h"

static uint64_t draw(uint64_t *seed, uint64_t bound)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (*seed >> 32) * bound >> 32;
}

static void overlapping_spans_match_a_plain_count(void **state)
{
    (void)state;
    enum { SPANS = 12, BUFFERS = 20 };
    struct {
        int64_t key, start, high;
    } spans[SPANS] = {0};
    int64_t sizes[BUFFERS] = {0};
    int64_t live = 0;
    int ledger = memtally_ledger("cpu", MEMTALLY_ARRAY);
    for (uint64_t step = 0, seed = 1; step < 100000; step++) {
        uint64_t buffer = draw(&seed, BUFFERS);
        uint64_t at = draw(&seed, SPANS);
        if (draw(&seed, 2)) {
            live -= sizes[buffer];
            live += sizes[buffer] = (int64_t)draw(&seed, 1000);
            memtally_track(ledger, buffer, (uint64_t)sizes[buffer], NULL);
            for (at = 0; at < SPANS; at++) {
                spans[at].high = live > spans[at].high ? live : spans[at].high;
            }
        } else if (!spans[at].key) {
            spans[at].key = memtally_span_begin("phase");
            spans[at].start = spans[at].high = live;
        } else {
            struct memtally_span_result result = {sizeof result};
            assert_int_equal(memtally_span_end(spans[at].key, &result), MEMTALLY_OK);
            assert_int_equal(result.peak_bytes, spans[at].high - spans[at].start);
            assert_int_equal(result.net_bytes, live - spans[at].start);
            spans[at].key = 0;
        }
    }
}

static void growth_is_what_a_model_leaves_for_good(void **state)
{
    (void)state;
    int ledger = memtally_ledger("cpu", MEMTALLY_ARRAY);
    memtally_model *leaky = open_model("leaky");
    memtally_model *tidy = open_model("tidy");
    memtally_model *training = open_model("training");
    for (uint64_t step = 0; step < 10; step++) {
        int64_t span = memtally_execute_begin(leaky);
        memtally_track(ledger, 100 + step, 1000, NULL);
        memtally_span_end(span, NULL);
        execute(tidy, 1);
    }
    for (uint64_t step = 0; step < 10; step++) {
        int64_t span = memtally_execute_begin(training);
        memtally_track(ledger, 1, 5000, NULL);
        memtally_span_end(span, NULL);
        memtally_untrack(ledger, 1);
    }
    struct observer_snapshot *snapshot = read_as_dead();
    assert_int_equal(snapshot->models[0].counts.growth_bytes, 1000);
    assert_int_equal(snapshot->models[1].counts.growth_bytes, 0);
    assert_int_equal(snapshot->models[2].counts.growth_bytes, 0);
    assert_int_equal(snapshot->models[2].counts.peak_array_bytes, 5000);
    observer_snapshot_free(snapshot);
    memtally_model_close(leaky);
    memtally_model_close(tidy);
    memtally_model_close(training);
}

static void leave_buffer(memtally_model *model, uint64_t address, uint64_t bytes)
{
    int64_t span = memtally_execute_begin(model);
    memtally_track(memtally_ledger("cpu", MEMTALLY_ARRAY), address, bytes, NULL);
    memtally_span_end(span, NULL);
}

static void growth_stays_exact_over_long_runs_and_reloads(void **state)
{
    (void)state;
    memtally_model *inner = open_model("inner");
    memtally_model *outer = open_model("outer");
    memtally_model *tidy = NULL;
    for (uint64_t step = 0; step < 20000; step++) {
        if (step % 100 == 0) {
            memtally_model_close(tidy);
            tidy = open_model("tidy");
        }
        leave_buffer(tidy, 1, 5000);
        int64_t span = memtally_execute_begin(outer);
        leave_buffer(inner, 100 + 2 * step, 1000);
        memtally_track(memtally_ledger("cpu", MEMTALLY_ARRAY), 101 + 2 * step, 30, NULL);
        memtally_span_end(span, NULL);
    }
    struct observer_snapshot *snapshot = read_as_dead();
    assert_int_equal(snapshot->models[0].counts.growth_bytes, 1000);
    assert_int_equal(snapshot->models[1].counts.growth_bytes, 30);
    assert_int_equal(snapshot->models[2].counts.growth_bytes, 0);
    observer_snapshot_free(snapshot);
    memtally_model_close(inner);
    memtally_model_close(outer);
    memtally_model_close(tidy);
}

static void a_pool_rises_only_while_its_use_does(void **state)
{
    (void)state;
    memtally_model *model = open_model("net");
    for (int64_t step = 1; step <= 200; step++) {
        int64_t in_use = 50000 + 1000 * (step < 100 ? step : 100);
        int64_t span = memtally_execute_begin(model);
        memtally_span_report_pool(
            span, &(struct memtally_pool){sizeof(struct memtally_pool), in_use, 1 << 20});
        memtally_span_end(span, NULL);
        if (step % 100 == 0) {
            struct observer_snapshot *snapshot = read_as_dead();
            assert_int_equal(snapshot->models[0].counts.pool_rise_bytes, step == 100 ? 1000 : 0);
            observer_snapshot_free(snapshot);
        }
    }
    memtally_model_close(model);
}

static void the_history_keeps_the_longest_spans(void **state)
{
    (void)state;
    enum { SPANS = 2 * OBSERVER_HISTORY_LENGTH };
    int64_t spans[SPANS];
    for (int at = 0; at < SPANS; at++) {
        spans[at] = memtally_span_begin("nested");
        usleep(at == OBSERVER_HISTORY_LENGTH - 1 || at == SPANS - 1 ? 12000 : 0);
    }
    for (int at = SPANS; at--;) {
        memtally_span_end(spans[at], NULL);
    }
    struct observer_snapshot *snapshot = read_as_dead();
    assert_int_equal(snapshot->history_count, OBSERVER_HISTORY_LENGTH);
    for (size_t at = 0; at < snapshot->history_count; at++) {
        const struct observer_past_span *span = &snapshot->history[at];
        assert_in_range(span->key, spans[0], spans[OBSERVER_HISTORY_LENGTH - 1]);
        assert_true(span->ended_ns - span->began_ns > 20000000);
        assert_string_equal(span->name, "nested");
    }
    observer_snapshot_free(snapshot);
}

static void loading_for_ever_takes_no_more_room_and_loses_no_count(void **state)
{
    (void)state;
    int64_t size = memtally_copy_record(NULL, 0);
    assert_true(size <= 4 << 20);
    for (int at = 0; at < 20000; at++) {
        char name[32];
        snprintf(name, sizeof name, "net%d", at);
        memtally_model *model = open_model(name);
        execute(model, 2);
        memtally_model_close(model);
    }
    memtally_model *last = open_model("the last");
    memtally_compile_begin(last);
    assert_int_equal(memtally_copy_record(NULL, 0), size);
    struct observer_snapshot *snapshot = read_as_dead();
    int64_t executions = 0;
    for (size_t at = 0; at < snapshot->model_count; at++) {
        executions += snapshot->models[at].counts.executions;
    }
    assert_int_equal(executions, 40000);
    assert_string_equal(snapshot->models[0].name, OBSERVER_OTHER_MODELS);
    assert_string_equal(snapshot->ending.name, "the last");
    assert_int_equal(snapshot->ending.open_kind, MEMTALLY_EVENT_COMPILE);
    observer_snapshot_free(snapshot);
    memtally_model_close(last);
}

static void open_spans_are_refused_only_past_the_limit(void **state)
{
    (void)state;
    set("sample_loads", "0");
    int64_t first = memtally_span_begin("first");
    size_t count = 1;
    while (memtally_span_begin("leaked") > 0) {
        count++;
    }
    assert_in_range(count, 130000, 140000);
    assert_int_equal(memtally_span_begin("one more"), MEMTALLY_ERROR_LIMIT);
    assert_true(memtally_gap(0, NULL, 0) > 0);
    assert_int_equal(memtally_span_end(first, NULL), MEMTALLY_OK);
    assert_true(memtally_span_begin("one more") > 0);
}

static void an_unmatched_end_changes_nothing(void **state)
{
    (void)state;
    memtally_model *model = open_model("net");
    int64_t ended = memtally_execute_begin(model);
    memtally_span_end(ended, NULL);
    int64_t open = memtally_execute_begin(model);
    const int64_t keys[] = {ended, 0, -1, MEMTALLY_ERROR_LIMIT, 1, open + 1, INT64_MAX, INT64_MIN};
    for (size_t at = 0; at < sizeof keys / sizeof *keys; at++) {
        assert_int_equal(memtally_span_end(keys[at], NULL), MEMTALLY_ERROR_NO_SPAN);
        assert_int_equal(memtally_span_fail(keys[at], "E", "", NULL), MEMTALLY_ERROR_NO_SPAN);
    }
    assert_int_equal(memtally_span_begin(""), MEMTALLY_ERROR_ARGUMENT);
    assert_int_equal(memtally_execute_begin(NULL), MEMTALLY_ERROR_ARGUMENT);
    assert_no_event();
    memtally_model_close(model);
    assert_int_equal(memtally_span_end(open, NULL), MEMTALLY_OK);
    struct observer_snapshot *snapshot = read_as_dead();
    assert_int_equal(snapshot->span_count, 0);
    assert_int_equal(snapshot->models[0].counts.executions, 2);
    assert_int_equal(snapshot->models[0].counts.failures, 0);
    observer_snapshot_free(snapshot);
}

static void a_model_outlasts_a_stop_but_a_span_does_not(void **state)
{
    memtally_model *model = open_model("net");
    int64_t old = memtally_execute_begin(model);
    memtally_stop();
    assert_int_equal(memtally_execute_begin(model), MEMTALLY_ERROR_NOT_STARTED);
    start_fresh(state);
    int64_t span = memtally_execute_begin(model);
    assert_int_equal(memtally_span_end(old, NULL), MEMTALLY_ERROR_NO_SPAN);
    assert_int_equal(memtally_span_fail(span, NULL, NULL, NULL), MEMTALLY_OK);
    assert_int_equal(take_event().executions, 1);
    memtally_model_close(model);
}

static void *serve(void *model)
{
    for (int at = 0; at < 20000; at++) {
        int64_t request = memtally_span_begin("request");
        int64_t span = memtally_execute_begin(model);
        (void)(at % 400 ? memtally_span_end(span, NULL) : memtally_span_fail(span, "E", "", NULL));
        memtally_span_end(request, NULL);
    }
    return NULL;
}

static void threads_share_a_model(void **state)
{
    (void)state;
    set("sample_loads", "0");
    memtally_model *model = open_model("net");
    pthread_t threads[4];
    for (int at = 0; at < 4; at++) {
        pthread_create(&threads[at], NULL, serve, model);
    }
    for (int at = 0; at < 4; at++) {
        pthread_join(threads[at], NULL);
    }
    struct observer_snapshot *snapshot = read_as_dead();
    assert_int_equal(snapshot->span_count, 0);
    assert_int_equal(snapshot->models[0].counts.executions, 80000);
    assert_int_equal(snapshot->models[0].counts.failures, 200);
    assert_int_equal(snapshot->event_count, 200);
    observer_snapshot_free(snapshot);
    memtally_model_close(model);
}

static void settings_read_as_people_type_them(void **state)
{
    (void)state;
    struct observer_settings settings = {0};
    char problem[FORMAT_GAP_BYTES];
    const struct {
        const char *text;
        int64_t bytes;
    } sizes[] = {{"0", 0},          {"400MB", 400 * MB},  {" 400 mb\r\n", 400 * MB},
                 {"64M", 64 << 20}, {"512Mi", 512 << 20}, {"1.5GiB", 3 << 29},
                 {"12 B", 12},      {"0.25 GB", 250 * MB}};
    for (size_t at = 0; at < sizeof sizes / sizeof *sizes; at++) {
        assert_true(settings_set(&settings, "pressure_bytes", sizes[at].text, problem));
        assert_int_equal(settings.pressure_bytes, sizes[at].bytes);
    }
    assert_true(settings_set(&settings, "tags", " a = 1, ab=x=y ,b=,", problem));
    assert_string_equal(settings.tags, "a=1,ab=x=y,b=");

    const char *const bad[][2] = {
        {"sample_loads", "-1"},
        {"sample_loads", "0.001"},
        {"sample_loads", "1/1000"},
        {"sample_loads", ""},
        {"sample_loads", "1000000001"},
        {"seed", "99999999999999999999"},
        {"pressure_bytes", "400 MBs"},
        {"pressure_bytes", "1.5"},
        {"pressure_bytes", "9999999TB"},
        {"pressure_bytes", "1,5GB"},
        {"log_failures", "2"},
        {"tags", "a"},
        {"tags", "=1"},
        {"tags", "a=1,a=2"},
        {"sampel_loads", "1"},
        {"release", "a release whose name is longer than the sixty-three bytes that are kept"},
    };
    struct observer_settings before = settings;
    for (size_t at = 0; at < sizeof bad / sizeof *bad; at++) {
        assert_false(settings_set(&settings, bad[at][0], bad[at][1], problem));
        assert_ptr_equal(strstr(problem, bad[at][0]), problem);
        assert_memory_equal(&settings, &before, sizeof settings);
    }
}

static void the_worst_event_fits_its_line(void **state)
{
    (void)state;
    struct memtally_event event;
    memset(&event, 0x7F, sizeof event);
    event.kind = MEMTALLY_EVENT_END;
    event.tags[1] = '=';
    assert_in_range(memtally_event_json(&event, NULL, 0), 6000, MEMTALLY_EVENT_JSON_BYTES - 1);
}

static void a_damaged_record_still_reads(void **state)
{
    (void)state;
    set("sample_loads", "1");
    memtally_model *model = open_model("net");
    memtally_span_fail(memtally_execute_begin(model), "E", "text", NULL);
    memtally_compile_begin(model);
    size_t size = (size_t)memtally_copy_record(NULL, 0);
    uint64_t *words = malloc(size);
    memtally_copy_record(words, size);
    size_t *used = calloc(size / 8, sizeof *used);
    size_t used_count = 0;
    for (size_t at = 0; at < size / 8; at++) {
        used[used_count] = at;
        used_count += words[at] != 0;
    }
    const uint64_t values[] = {0, 1, 3, 65536, INT64_MAX, UINT64_MAX, 0x8181818181818181};
    for (uint64_t round = 0, seed = 1; round < 300; round++) {
        memtally_copy_record(words, size);
        for (int change = 0; change < 8; change++) {
            words[used[draw(&seed, used_count)]] = values[draw(&seed, 7)];
        }
        size_t length = round % 10 ? size : FORMAT_BLOCK_BYTES + draw(&seed, size / 2);
        struct observer_snapshot *snapshot = observer_snapshot_read(words, length, false);
        assert_in_range(memtally_event_json(&snapshot->ending, NULL, 0), 1, 8191);
        for (size_t at = 0; at < snapshot->event_count; at++) {
            assert_non_null(observer_kind_name(snapshot->events[at].event.kind));
            assert_true(strlen(snapshot->events[at].event.name) < OBSERVER_NAME_BYTES);
        }
        observer_snapshot_free(snapshot);
    }
    free(used);
    free(words);
    memtally_model_close(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        OBSERVER_TEST(overlapping_spans_match_a_plain_count),
        OBSERVER_TEST(growth_is_what_a_model_leaves_for_good),
        OBSERVER_TEST(growth_stays_exact_over_long_runs_and_reloads),
        OBSERVER_TEST(a_pool_rises_only_while_its_use_does),
        OBSERVER_TEST(the_history_keeps_the_longest_spans),
        OBSERVER_TEST(loading_for_ever_takes_no_more_room_and_loses_no_count),
        OBSERVER_TEST(open_spans_are_refused_only_past_the_limit),
        OBSERVER_TEST(an_unmatched_end_changes_nothing),
        OBSERVER_TEST(a_model_outlasts_a_stop_but_a_span_does_not),
        OBSERVER_TEST(threads_share_a_model),
        OBSERVER_TEST(settings_read_as_people_type_them),
        OBSERVER_TEST(the_worst_event_fits_its_line),
        OBSERVER_TEST(a_damaged_record_still_reads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
