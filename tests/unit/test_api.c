/* The public C API, on a record in memory. */
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "memtally.h"

static int cpu;

static int start(void **state)
{
    (void)state;
    int error = memtally_start(
        &(struct memtally_options){.struct_size = sizeof(struct memtally_options), .in_memory = 1});
    cpu = memtally_ledger("cpu", MEMTALLY_ARRAY);
    return error;
}

static int stop(void **state)
{
    (void)state;
    memtally_stop();
    return 0;
}

static struct memtally_stats stats_of(const char *device)
{
    struct memtally_stats stats = {.struct_size = sizeof stats};
    assert_int_equal(memtally_memory_stats(device, &stats), MEMTALLY_OK);
    return stats;
}

static void nothing_works_before_the_start(void **state)
{
    (void)state;
    assert_int_equal(memtally_ledger("cpu", MEMTALLY_ARRAY), MEMTALLY_ERROR_NOT_STARTED);
    assert_int_equal(memtally_track(0, 1, 1, NULL), MEMTALLY_ERROR_NOT_STARTED);
    assert_int_equal(memtally_live_bytes(NULL), MEMTALLY_ERROR_NOT_STARTED);
}

static void totals_are_by_device_and_leave_out_other_layers(void **state)
{
    (void)state;
    int gpu = memtally_ledger("cuda:0", MEMTALLY_ARRAY);
    memtally_track(cpu, 1, 1600, NULL);
    memtally_track(gpu, 1, 800, NULL);
    memtally_track(memtally_ledger("host", MEMTALLY_ARRAY), 1, 7, NULL);
    memtally_track(memtally_ledger("cuda:0", MEMTALLY_POOL), 1, 9000, NULL);
    memtally_untrack(cpu, 1);
    memtally_resize(gpu, 1, 2, 1000);
    assert_int_equal(memtally_live_bytes(NULL), 1000);
    assert_int_equal(memtally_peak_bytes(NULL), 2400);
    assert_int_equal(memtally_live_bytes("cpu"), 0);
    assert_int_equal(memtally_peak_bytes("cpu:0"), memtally_peak_bytes("cpu"));
    assert_int_equal(memtally_peak_bytes("cuda:0"), 1000);
    assert_int_equal(memtally_live_bytes("host"), 7);
    assert_int_equal(memtally_live_bytes("tpu"), MEMTALLY_ERROR_NO_DEVICE);
    assert_int_equal(memtally_untrack(gpu, 1), MEMTALLY_ERROR_NOT_TRACKED);
}

static void statistics_leave_unknown_figures_unknown(void **state)
{
    (void)state;
    memtally_track(cpu, 1, 10, NULL);
    memtally_track(cpu, 2, 30, NULL);
    memtally_untrack(cpu, 2);
    struct memtally_stats stats = stats_of("cpu");
    assert_int_equal(stats.bytes_in_use, 10);
    assert_int_equal(stats.peak_bytes_in_use, 40);
    assert_int_equal(stats.num_allocs, 2);
    assert_int_equal(stats.largest_alloc_size, 30);
    assert_int_equal(stats.pool_bytes, MEMTALLY_UNKNOWN);

    struct memtally_pool pool = {sizeof pool, 16, 64, MEMTALLY_UNKNOWN, 0};
    memtally_report_pool(cpu, &pool);
    pool.reserved_bytes = 32;
    memtally_report_pool(cpu, &pool);
    stats = stats_of("cpu");
    assert_int_equal(stats.pool_bytes, 32);
    assert_int_equal(stats.peak_pool_bytes, 64);
    assert_int_equal(stats.largest_free_block_bytes, 0);
    assert_int_equal(stats.bytes_limit, MEMTALLY_UNKNOWN);
}

static void lists_the_largest_in_order(void **state)
{
    (void)state;
    enum { COUNT = 5003 };
    for (uint64_t at = 0; at < COUNT; at++) {
        memtally_track(cpu, at, at * 1237 % COUNT, NULL);
    }
    const size_t wanted[] = {0, 1, 5, 3000, SIZE_MAX};
    for (size_t at = 0; at < sizeof wanted / sizeof *wanted; at++) {
        memtally_list *list;
        assert_int_equal(memtally_largest(NULL, wanted[at], &list), MEMTALLY_OK);
        size_t count = 0;
        for (const struct memtally_array *array; (array = memtally_list_get(list, count));) {
            assert_int_equal(array->bytes, COUNT - ++count);
        }
        assert_int_equal(count, wanted[at] < COUNT ? wanted[at] : COUNT);
        memtally_list_free(list);
    }
}

static void descriptions_arrive_late_and_stay_text(void **state)
{
    (void)state;
    const struct memtally_frame frames[] = {{"/env/site-packages/torch/nn.py", "forward", 9},
                                            {"/env/site-packages/timm/vit.py", "forward", 8},
                                            {"/home/u/tr\x1b[2Jain.py", "main", 23}};
    struct memtally_description origin = {sizeof origin, .frames = frames, .frame_count = 3};
    struct memtally_description type = {sizeof type, "float32", (int64_t[]){2, 3}, 2};
    memtally_track(cpu, 1, 24, &origin);
    memtally_describe(cpu, 1, &type);
    origin.frame_count = 2;
    memtally_track(cpu, 2, 24, &type);
    memtally_describe(cpu, 2, &origin);
    memtally_resize(cpu, 2, 3, 8);

    memtally_list *list;
    memtally_largest("cpu", 5, &list);
    assert_string_equal(memtally_list_text(list),
                        "32 B in 2 arrays:\n"
                        "      24 B  cpu       float32 [2, 3]                tr\\x1b[2Jain.py:23\n"
                        "       8 B  cpu       float32                       vit.py:8\n");
    memtally_list_free(list);
}

static void bad_arguments_change_nothing(void **state)
{
    (void)state;
    errno = EDOM;
    memtally_track(cpu, 1, 10, NULL);
    struct memtally_description description = {sizeof description, .rank = 2};
    assert_int_equal(memtally_track(cpu, 1, 5, &description), MEMTALLY_ERROR_ARGUMENT);
    description = (struct memtally_description){.struct_size = 8};
    assert_int_equal(memtally_describe(cpu, 1, &description), MEMTALLY_ERROR_ARGUMENT);
    assert_int_equal(memtally_track(cpu + 1, 2, 5, NULL), MEMTALLY_ERROR_ARGUMENT);
    assert_int_equal(memtally_track(MEMTALLY_ERROR_LIMIT, 2, 5, NULL), MEMTALLY_ERROR_ARGUMENT);
    assert_int_equal(memtally_track(cpu, 2, (uint64_t)-5, NULL), MEMTALLY_ERROR_LIMIT);
    assert_int_equal(memtally_resize(cpu, 1, 1, UINT64_MAX), MEMTALLY_ERROR_LIMIT);
    assert_int_equal(memtally_ledger("", MEMTALLY_ARRAY), MEMTALLY_ERROR_ARGUMENT);
    assert_int_equal(memtally_ledger("a device with a name of 32 bytes", MEMTALLY_ARRAY),
                     MEMTALLY_ERROR_LIMIT);
    assert_int_equal(memtally_live_bytes(NULL), 10);
    assert_int_equal(memtally_gap(0, NULL, 0), 0);
    assert_int_equal(errno, EDOM);
}

static void an_unusable_directory_falls_back_to_memory(void **state)
{
    (void)state;
    struct memtally_options options = {sizeof options, .directory = "/dev/null/runs"};
    assert_int_equal(memtally_start(&options), MEMTALLY_ERROR_FILE);
    memtally_track(memtally_ledger("cpu", MEMTALLY_ARRAY), 1, 10, NULL);
    assert_int_equal(memtally_live_bytes("cpu"), 10);
    char gap[256];
    assert_true(memtally_gap(0, gap, sizeof gap) > 0);
    assert_non_null(strstr(gap, "Not a directory"));
}

enum { THREADS = 4, BURSTS = 10, BURST = 30000 };

/* Long bursts with pauses between, so that the lock's favour is won and lost again and again. */
static void *track_in_bursts(void *first_address)
{
    for (uint64_t at = 0; at < BURSTS * BURST; at++) {
        uint64_t address = (uintptr_t)first_address + at;
        memtally_track(cpu, address, 3, NULL);
        if (at % 10) {
            memtally_untrack(cpu, address);
        }
        if (at % BURST == 0) {
            nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        }
    }
    return NULL;
}

static void threads_lose_no_event(void **state)
{
    (void)state;
    pthread_t threads[THREADS];
    for (uintptr_t at = 0; at < THREADS; at++) {
        pthread_create(&threads[at], NULL, track_in_bursts, (void *)(at << 24));
    }
    for (size_t at = 0; at < THREADS; at++) {
        pthread_join(threads[at], NULL);
    }
    struct memtally_stats stats = stats_of("cpu");
    assert_int_equal(stats.num_allocs, THREADS * BURSTS * BURST);
    assert_int_equal(stats.bytes_in_use, 3 * THREADS * BURSTS * BURST / 10);
}

#define STARTED(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_works_before_the_start),
        STARTED(totals_are_by_device_and_leave_out_other_layers),
        STARTED(statistics_leave_unknown_figures_unknown),
        STARTED(lists_the_largest_in_order),
        STARTED(descriptions_arrive_late_and_stay_text),
        STARTED(bad_arguments_change_nothing),
        STARTED(threads_lose_no_event),
        cmocka_unit_test_teardown(an_unusable_directory_falls_back_to_memory, stop),
        cmocka_unit_test(nothing_works_before_the_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
