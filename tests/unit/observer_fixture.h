/* What the observer's unit tests share: a fresh record in memory, and a pretend machine. */
#ifndef MEMTALLY_TESTS_OBSERVER_FIXTURE_H
#define MEMTALLY_TESTS_OBSERVER_FIXTURE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "observer/snapshot.h"

#define MB INT64_C(1000000)
#define OBSERVER_TEST(name) cmocka_unit_test_setup_teardown(name, start_fresh, stop)

static struct {
    int64_t remaining_bytes;
    atomic_int readings;
} machine;

static inline int64_t read_machine(void *context)
{
    (void)context;
    machine.readings++;
    return machine.remaining_bytes;
}

static inline void set(const char *name, const char *value)
{
    assert_int_equal(memtally_configure(name, value, NULL, 0), MEMTALLY_OK);
}

/* Any change of settings makes the observer read again. */
static inline void set_remaining(int64_t bytes)
{
    machine.remaining_bytes = bytes;
    set("log_failures", "1");
}

/* Settings outlast a record, so each test starts by putting them back. Readings never age. */
static inline void use_test_settings(void)
{
    set("sample_loads", "1000");
    set("sample_executions", "500");
    set("pressure_bytes", "400MB");
    set("merge_ms", "86400000");
    set("refresh_ms", "86400000");
    set("release", "");
    set("tags", "");
    set("seed", "1");
    set_remaining(8000 * MB);
    machine.readings = 0;
    memtally_set_observer(&(struct memtally_observer){sizeof(struct memtally_observer),
                                                      .remaining_memory = read_machine});
}

static inline int start_fresh(void **state)
{
    (void)state;
    memtally_start(&(struct memtally_options){sizeof(struct memtally_options), .in_memory = 1});
    use_test_settings();
    return 0;
}

static inline int stop(void **state)
{
    (void)state;
    memtally_stop();
    return 0;
}

static inline memtally_model *open_model(const char *name)
{
    memtally_model *model;
    assert_int_equal(memtally_model_open(name, &model), MEMTALLY_OK);
    return model;
}

static inline void execute(memtally_model *model, int times)
{
    while (times--) {
        assert_int_equal(memtally_span_end(memtally_execute_begin(model), NULL), MEMTALLY_OK);
    }
}

static inline struct memtally_event take_event(void)
{
    struct memtally_event event;
    assert_int_equal(memtally_next_event(&event), 1);
    return event;
}

static inline void assert_no_event(void)
{
    assert_int_equal(memtally_next_event(&(struct memtally_event){0}), 0);
}

/* What a reader would find if the process were killed now. */
static inline struct observer_snapshot *read_as_dead(void)
{
    size_t size = (size_t)memtally_copy_record(NULL, 0);
    void *record = malloc(size);
    memtally_copy_record(record, size);
    struct observer_snapshot *snapshot = observer_snapshot_read(record, size, false);
    free(record);
    assert_non_null(snapshot);
    return snapshot;
}

#endif
