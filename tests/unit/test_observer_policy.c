/* Which spans are logged, and with what weight. */
#include <math.h>
#include <sys/wait.h>
#include <unistd.h>

#include "observer_fixture.h"

/* Within four standard deviations of a binomial's mean. */
static void assert_plausible(int64_t seen, double trials, double chance)
{
    double margin = 4 * sqrt(trials * chance * (1 - chance));
    assert_in_range(seen, (uint64_t)(trials * chance - margin),
                    (uint64_t)(trials * chance + margin));
}

static void one_load_in_a_thousand_is_chosen(void **state)
{
    (void)state;
    enum { LOADS = 400000 };
    int64_t compiles = 0;
    int64_t finals = 0;
    for (int load = 0; load < LOADS; load++) {
        memtally_model *model = open_model("net");
        memtally_span_end(memtally_compile_begin(model), NULL);
        memtally_model_close(model);
        for (struct memtally_event event; load % 1000 == 999 && memtally_next_event(&event);) {
            assert_int_equal(event.weight, 1000);
            compiles += event.kind == MEMTALLY_EVENT_COMPILE;
            finals += event.kind == MEMTALLY_EVENT_UNLOAD;
        }
    }
    assert_plausible(compiles, LOADS, 0.001);
    assert_int_equal(finals, compiles);
}

static void a_chosen_load_logs_its_compile_every_500th_run_and_its_count(void **state)
{
    (void)state;
    set("sample_loads", "1");
    set("release", "2.1");
    memtally_model *model = open_model("net");
    int64_t span = memtally_compile_begin(model);
    set_remaining(7000 * MB);
    memtally_span_end(span, NULL);
    execute(model, 1499);
    memtally_model_close(model);

    struct memtally_event compile = take_event();
    assert_int_equal(compile.kind, MEMTALLY_EVENT_COMPILE);
    assert_int_equal(compile.span, span);
    assert_int_equal(compile.before.remaining_bytes, 8000 * MB);
    assert_int_equal(compile.after.remaining_bytes, 7000 * MB);
    assert_true(compile.after.resident_bytes > 0);
    assert_int_equal(compile.after.array_bytes, MEMTALLY_UNKNOWN);
    for (int64_t number = 500; number <= 1000; number += 500) {
        struct memtally_event event = take_event();
        assert_int_equal(event.executions, number);
        assert_int_equal(event.reason, MEMTALLY_REASON_SAMPLED);
        assert_int_equal(event.weight, 500);
        assert_int_equal(event.load_id, compile.load_id);
        assert_int_equal(event.remaining_at_load_bytes, 8000 * MB);
        assert_string_equal(event.release, "2.1");
    }
    struct memtally_event final = take_event();
    assert_int_equal(final.reason, MEMTALLY_REASON_FINAL_COUNT);
    assert_int_equal(final.executions, 1499);
    assert_no_event();
}

static void weights_estimate_a_known_failure_rate(void **state)
{
    (void)state;
    set("sample_loads", "10");
    set("sample_executions", "5");
    enum { LOADS = 10000, RUNS = 20 };
    int64_t failures = 0;
    int64_t from_finals = 0;
    int64_t from_spans = 0;
    for (int load = 0; load < LOADS; load++) {
        memtally_model *model = open_model("net");
        execute(model, RUNS - 1);
        int64_t span = memtally_execute_begin(model);
        (void)(load % 50 ? memtally_span_end(span, NULL) : memtally_span_fail(span, "E", "", NULL));
        memtally_model_close(model);
        for (struct memtally_event event; memtally_next_event(&event);) {
            bool is_final = event.kind == MEMTALLY_EVENT_UNLOAD;
            from_finals += is_final ? event.weight * event.executions : 0;
            from_spans += is_final ? 0 : event.weight * event.count;
            failures += event.success ? 0 : event.weight;
        }
    }
    assert_int_equal(failures, LOADS / 50);
    assert_plausible(from_finals / RUNS / 10, LOADS, 0.1);
    assert_plausible(from_spans / RUNS / 10, LOADS, 0.1);
}

static void phases_are_sampled_at_the_rate_of_executions(void **state)
{
    (void)state;
    set("sample_loads", "20");
    set("sample_executions", "50");
    for (int at = 0; at < 300000; at++) {
        memtally_span_end(memtally_span_begin("step"), NULL);
    }
    int64_t count = 0;
    for (struct memtally_event event; memtally_next_event(&event); count++) {
        assert_int_equal(event.weight, 1000);
    }
    assert_plausible(count, 300000, 0.001);
}

static void every_failure_is_logged_and_none_merges(void **state)
{
    (void)state;
    set("sample_loads", "0");
    set_remaining(MB);
    memtally_model *model = open_model("net");
    for (int at = 0; at < 3; at++) {
        memtally_span_fail(memtally_execute_begin(model), "OutOfMemory", "no room", NULL);
    }
    for (int at = 1; at <= 3; at++) {
        struct memtally_event event = take_event();
        assert_int_equal(event.reason, MEMTALLY_REASON_FAILURE);
        assert_false(event.success);
        assert_int_equal(event.weight * event.count, 1);
        assert_int_equal(event.executions, at);
        assert_string_equal(event.error_type, "OutOfMemory");
        assert_string_equal(event.error_message, "no room");
    }
    set_remaining(8000 * MB);
    set("log_failures", "0");
    memtally_span_fail(memtally_execute_begin(model), NULL, NULL, NULL);
    assert_no_event();
    memtally_model_close(model);
}

static void pressure_at_either_edge_is_logged(void **state)
{
    (void)state;
    set("sample_loads", "0");
    memtally_model *model = open_model("net");
    const struct {
        int64_t before, after;
        int logged;
    } cases[] = {{400 * MB, 400 * MB, 0},
                 {400 * MB - 1, 900 * MB, 1},
                 {900 * MB, 0, 1},
                 {MEMTALLY_UNKNOWN, MEMTALLY_UNKNOWN, 0}};
    for (size_t at = 0; at < sizeof cases / sizeof *cases; at++) {
        set_remaining(cases[at].before);
        int64_t span = memtally_execute_begin(model);
        set_remaining(cases[at].after);
        memtally_span_end(span, NULL);
        struct memtally_event event = {.reason = MEMTALLY_REASON_PRESSURE, .weight = 1};
        assert_int_equal(memtally_next_event(&event), cases[at].logged);
        assert_int_equal(event.reason, MEMTALLY_REASON_PRESSURE);
        assert_int_equal(event.weight, 1);
    }
    memtally_model_close(model);
}

static void lasting_pressure_merges_and_reads_no_more(void **state)
{
    (void)state;
    set("sample_loads", "0");
    memtally_model *first = open_model("first");
    memtally_model *second = open_model("second");
    set_remaining(300 * MB);
    for (int at = 0; at < 1000; at++) {
        execute(first, 1);
        execute(second, 2);
    }
    assert_int_equal(machine.readings, 3);
    set_remaining(100 * MB);
    execute(first, 1);
    struct memtally_event event = take_event();
    assert_int_equal(event.count, 1001);
    assert_int_equal(event.after.remaining_bytes, 100 * MB);
    assert_int_equal(take_event().count, 2000);

    /* An event that has been taken keeps its count. */
    execute(first, 1);
    struct memtally_event next = take_event();
    assert_int_equal(next.count, 1);
    assert_int_not_equal(next.event_id, event.event_id);
    memtally_model_close(first);
    memtally_model_close(second);
}

static void memory_is_read_again_only_when_old_or_grown(void **state)
{
    (void)state;
    set("sample_loads", "0");
    set_remaining(1000 * MB);
    int ledger = memtally_ledger("cpu", MEMTALLY_ARRAY);
    memtally_model *model = open_model("net");
    execute(model, 1000);
    memtally_track(ledger, 1, 200 * MB, NULL);
    execute(model, 1000);
    assert_int_equal(machine.readings, 1);
    memtally_track(ledger, 2, 200 * MB, NULL);
    execute(model, 1000);
    assert_int_equal(machine.readings, 2);

    set("refresh_ms", "10");
    int64_t span = memtally_execute_begin(model);
    usleep(11000);
    memtally_span_end(span, NULL);
    assert_int_equal(machine.readings, 4);
    memtally_model_close(model);
}

static uint64_t choices_of_64_loads(void)
{
    uint64_t choices = 0;
    for (int at = 0; at < 64; at++) {
        memtally_model_close(open_model("net"));
        choices = choices << 1 | (uint64_t)memtally_next_event(&(struct memtally_event){0});
    }
    return choices;
}

static void a_seed_repeats_but_forked_workers_differ(void **state)
{
    (void)state;
    set("sample_loads", "2");
    srandom(7);
    long first_random = random();
    srandom(7);
    uint64_t choices[3] = {choices_of_64_loads()};
    assert_int_equal(random(), first_random);
    set("seed", "1");
    assert_int_equal(choices_of_64_loads(), choices[0]);
    set("seed", "1");
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    for (int worker = 1; worker <= 2; worker++) {
        if (fork() == 0) {
            uint64_t own = choices_of_64_loads();
            _exit(write(ends[1], &own, sizeof own) != sizeof own);
        }
        wait(NULL);
        assert_int_equal(read(ends[0], &choices[worker], sizeof *choices), sizeof *choices);
        assert_int_not_equal(choices[worker], choices[0]);
    }
    assert_int_not_equal(choices[1], choices[2]);
}

static void a_full_queue_drops_samples_before_failures(void **state)
{
    (void)state;
    set("sample_loads", "1");
    set("sample_executions", "1");
    set("merge_ms", "0");
    memtally_model *model = open_model("net");
    for (int round = 0; round < 100; round++) {
        memtally_span_fail(memtally_execute_begin(model), "E", NULL, NULL);
        execute(model, 9);
    }
    assert_int_equal(memtally_lost_events(), 1000 - OBSERVER_QUEUE_LENGTH);
    struct observer_snapshot *snapshot = read_as_dead();
    assert_int_equal(snapshot->losses.events[MEMTALLY_REASON_FAILURE], 0);
    assert_int_equal(snapshot->events[OBSERVER_QUEUE_LENGTH - 1].event.executions, 1000);
    observer_snapshot_free(snapshot);

    for (int at = 0; at < OBSERVER_QUEUE_LENGTH; at++) {
        memtally_span_fail(memtally_execute_begin(model), "E", NULL, NULL);
    }
    execute(model, 1);
    snapshot = read_as_dead();
    assert_int_equal(snapshot->losses.events[MEMTALLY_REASON_FAILURE], 100);
    assert_int_equal(snapshot->losses.events[MEMTALLY_REASON_SAMPLED], 901);
    observer_snapshot_free(snapshot);

    /* The last event says how many are missing. Taken ones make room, and are not lost. */
    for (int at = 0; at < OBSERVER_QUEUE_LENGTH; at++) {
        assert_false(take_event().success);
    }
    struct memtally_event loss = take_event();
    assert_int_equal(loss.kind, MEMTALLY_EVENT_LOSS);
    assert_int_equal(loss.count, 1001);
    assert_no_event();
    execute(model, 10);
    assert_int_equal(memtally_lost_events(), 1001);
    memtally_model_close(model);
}

static struct {
    int enters, exits, failures, to_log;
} heard;

static void hear_enter(const struct memtally_event *event, void *context)
{
    assert_string_equal(event->name, context);
    heard.enters++;
}

static void hear_exit(const struct memtally_event *event, void *context)
{
    (void)context;
    assert_int_equal(memtally_lost_events(), 0);
    heard.exits++;
    heard.failures += !event->success;
    heard.to_log += event->should_log;
}

static void callbacks_hear_of_every_span(void **state)
{
    (void)state;
    set("sample_loads", "1");
    struct memtally_observer observer = {sizeof observer, "net",        hear_enter,
                                         hear_exit,       read_machine, .replaces_queue = 1};
    assert_int_equal(memtally_set_observer(&observer), MEMTALLY_OK);
    memtally_model *model = open_model("net");
    memtally_span_end(memtally_compile_begin(model), NULL);
    execute(model, 600);
    memtally_span_fail(memtally_execute_begin(model), NULL, NULL, NULL);
    assert_int_equal(heard.enters, 602);
    assert_int_equal(heard.exits, 602);
    assert_int_equal(heard.failures, 1);
    assert_int_equal(heard.to_log, 3);
    assert_no_event();
    memtally_model_close(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        OBSERVER_TEST(one_load_in_a_thousand_is_chosen),
        OBSERVER_TEST(a_chosen_load_logs_its_compile_every_500th_run_and_its_count),
        OBSERVER_TEST(weights_estimate_a_known_failure_rate),
        OBSERVER_TEST(phases_are_sampled_at_the_rate_of_executions),
        OBSERVER_TEST(every_failure_is_logged_and_none_merges),
        OBSERVER_TEST(pressure_at_either_edge_is_logged),
        OBSERVER_TEST(lasting_pressure_merges_and_reads_no_more),
        OBSERVER_TEST(memory_is_read_again_only_when_old_or_grown),
        OBSERVER_TEST(a_seed_repeats_but_forked_workers_differ),
        OBSERVER_TEST(a_full_queue_drops_samples_before_failures),
        OBSERVER_TEST(callbacks_hear_of_every_span),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
