/* The writer and the reader together, against a model. */
#include <sched.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "record_model.h"
#include "scratch_file.h"

static struct record record;
static struct reader_file file;

/* Reads the file as it would be read had its writer just been killed. */
static void open_as_dead(const char *path)
{
    assert_true(reader_file_open(&file, path));
    if (!reader_open(&file.record, file.record.data, file.record.size, false)) {
        fail_msg("the record %s", file.record.error);
    }
}

/* Returns how many times nodes were collected. */
static uint64_t check_walk(const char *path, uint64_t seed, size_t addresses, unsigned steps,
                           unsigned steps_between_checks)
{
    struct model model;
    model_open(&model, seed, addresses);
    assert_int_equal(model_open_record(&record, path), 0);
    for (unsigned step = 1; step <= steps; step++) {
        model_step(&model, &record, step * 7 / steps % 2);
        if (step % steps_between_checks == 0) {
            open_as_dead(path);
            const char *difference = model_difference(&model, &file.record);
            if (difference) {
                fail_msg("seed %" PRIu64 ", step %u: %s", seed, step, difference);
            }
            reader_file_close(&file);
        }
    }
    uint64_t collections = record.header->collections;
    record_close(&record);
    model_close(&model);
    unlink(path);
    return collections;
}

static void short_walks_match_after_every_step(void **path)
{
    for (uint64_t seed = 1; seed <= 20; seed++) {
        check_walk(*path, seed, 1 + seed % 5, 200, 1);
    }
}

static void long_walks_match_across_growth_and_collections(void **path)
{
    assert_true(check_walk(*path, 1, 10, 100000, 1000) > 10);
    assert_true(check_walk(*path, 2, 1000, 120000, 5000) > 1);
}

static void ever_new_names_leave_the_file_small(void **path)
{
    struct model model;
    model_open(&model, 3, 20);
    assert_int_equal(model_open_record(&record, *path), 0);
    for (unsigned step = 0; step < 300000; step++) {
        model_step(&model, &record, step / 1000 % 2);
    }
    assert_true(record.header->collections > 50);
    assert_true(record.file_bytes <= 4 << 20);
    record_close(&record);
    model_close(&model);
}

static void a_spilled_record_has_exact_totals_and_counts_what_is_missing(void **path)
{
    struct rlimit usual;
    struct model model;
    model_open(&model, 4, 1000);
    getrlimit(RLIMIT_FSIZE, &usual);
    assert_int_equal(model_open_record(&record, *path), 0);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){record.file_bytes, usual.rlim_max});
    for (unsigned step = 0; step < 20000; step++) {
        model_step(&model, &record, false);
    }
    setrlimit(RLIMIT_FSIZE, &usual);

    struct reader_list list;
    open_as_dead(*path);
    assert_true(reader_list(&file.record, READER_LATEST, &list));
    uint64_t missing = 0;
    for (unsigned at = 0; at < MODEL_LEDGERS; at++) {
        assert_int_equal(list.totals[at].bytes, model.live_bytes[at]);
        missing += model.live_bytes[at];
    }
    for (size_t at = 0; at < list.count; at++) {
        missing -= list.buffers[at].bytes;
    }
    assert_true(list.partial && missing > 0);
    assert_int_equal(list.unlisted_bytes, missing);
    reader_list_free(&list);
    reader_file_close(&file);
    record_close(&record);
    model_close(&model);
}

enum { TRACED_SEED = 5, TRACED_ADDRESSES = 2, UNTRACED_STEPS = 60, LAST_STEP = 130 };

static bool is_ebbing(unsigned step)
{
    return step > 110;
}

/* Stops itself after each step. Growth and a collection are brought forward into the trace. */
static _Noreturn void be_traced(const char *path)
{
    struct model model;
    model_open(&model, TRACED_SEED, TRACED_ADDRESSES);
    if (model_open_record(&record, path) != 0 || ptrace(PTRACE_TRACEME, 0, NULL, NULL) != 0) {
        _exit(1);
    }
    for (unsigned step = 0; step < LAST_STEP; step++) {
        if (step >= UNTRACED_STEPS) {
            kill(getpid(), SIGSTOP);
        }
        if (step == UNTRACED_STEPS + 10) {
            record.nodes.collect_at_bytes = 0;
        } else if (step == UNTRACED_STEPS + 20) {
            record.free_slots = NULL;
            record.unused_slots = record.unused_slots_end;
        }
        model_step(&model, &record, is_ebbing(step));
    }
    kill(getpid(), SIGSTOP);
    _exit(0);
}

/* Returns false once the child has finished its step. */
static bool run_one_instruction(pid_t child)
{
    int status;
    assert_int_equal(ptrace(PTRACE_SINGLESTEP, child, NULL, NULL), 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSTOPPED(status));
    return WSTOPSIG(status) == SIGTRAP;
}

/* Most instructions leave the file alone, and what has been checked needs no second check. */
static bool has_changed(int descriptor)
{
    static char contents[2][1 << 20];
    static ssize_t sizes[2];
    static unsigned turn;
    turn ^= 1;
    sizes[turn] = pread(descriptor, contents[turn], sizeof *contents, 0);
    assert_in_range(sizes[turn], 1, sizeof *contents - 1);
    return sizes[0] != sizes[1] || memcmp(contents[0], contents[1], (size_t)sizes[0]) != 0;
}

static void a_kill_at_any_instruction_leaves_the_old_state_or_the_new(void **path)
{
    struct model before;
    struct model after;
    model_open(&before, TRACED_SEED, TRACED_ADDRESSES);
    model_open(&after, TRACED_SEED, TRACED_ADDRESSES);
    /* The two take turns, which is quicker on one core. */
    cpu_set_t cores = {0};
    CPU_SET((size_t)sched_getcpu(), &cores);
    sched_setaffinity(0, sizeof cores, &cores);
    pid_t child = fork();
    if (!child) {
        be_traced(*path);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSTOPPED(status));
    ptrace(PTRACE_SETOPTIONS, child, NULL, PTRACE_O_EXITKILL);
    FILE *watched = must(fopen(*path, "r"));

    unsigned states = 0;
    for (unsigned step = 0; step < LAST_STEP; step++) {
        model_step(&after, NULL, is_ebbing(step));
        while (step >= UNTRACED_STEPS && run_one_instruction(child)) {
            if (has_changed(fileno(watched))) {
                open_as_dead(*path);
                const char *difference = model_difference(&after, &file.record);
                if (difference && model_difference(&before, &file.record)) {
                    fail_msg("step %u: %s", step, difference);
                }
                reader_file_close(&file);
                states++;
            }
        }
        model_step(&before, NULL, is_ebbing(step));
    }
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    fclose(watched);

    open_as_dead(*path);
    assert_null(model_difference(&after, &file.record));
    assert_true(states > 1000 && file.record.collections && file.record.section_count > 2);
    for (unsigned mark = 0; mark < FORMAT_MARK_COUNT; mark++) {
        assert_true(after.events[mark] > UNTRACED_STEPS);
    }
    reader_file_close(&file);
    model_close(&before);
    model_close(&after);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(short_walks_match_after_every_step),
        SCRATCH_TEST(long_walks_match_across_growth_and_collections),
        SCRATCH_TEST(ever_new_names_leave_the_file_small),
        SCRATCH_TEST(a_spilled_record_has_exact_totals_and_counts_what_is_missing),
        SCRATCH_TEST(a_kill_at_any_instruction_leaves_the_old_state_or_the_new),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
