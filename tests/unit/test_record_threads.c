/* A writer with several threads, read while it runs and after it is killed at random. */
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "record_model.h"
#include "scratch_file.h"

enum { THREADS = 3, ADDRESSES = 500, STEADY_BUFFERS = 100, STEADY_BYTES = 1000 };

/* A thread's own count, from before and after the change that it is making. */
struct tally {
    _Atomic uint64_t before;
    _Atomic uint64_t after;
    _Atomic uint64_t changes;
};

static struct tally *tallies;
static struct record record;
static struct reader_file file;

/* A label that follows from the size lets a reader check any buffer by itself. */
static void track(uint64_t address, uint64_t bytes)
{
    char text[MODEL_TEXT_BYTES];
    record_tidy_nodes(&record);
    format_ref label = record_string(&record, model_text((uint32_t)bytes, text));
    record_track(&record,
                 &(struct record_buffer){.address = address, .bytes = bytes, .label = label});
}

static void *churn(void *own)
{
    struct tally *tally = own;
    uint64_t thread = (uint64_t)(tally - tallies);
    uint64_t random = thread;
    uint64_t sizes[ADDRESSES] = {0};
    for (;; tally->changes++) {
        size_t at = random_below(&random, ADDRESSES);
        uint64_t bytes = random_below(&random, 2) ? 1 + random_below(&random, 1 << 30) : 0;
        tally->after = tally->before - sizes[at] + bytes;
        lock_acquire(&record.lock);
        if (bytes) {
            track(thread * ADDRESSES + at, bytes);
        } else {
            record_untrack(&record, 0, thread * ADDRESSES + at);
        }
        lock_release(&record.lock);
        tally->before = tally->after;
        sizes[at] = bytes;
    }
    return NULL;
}

static pid_t start_writer(const char *path)
{
    tallies = mmap(NULL, THREADS * sizeof *tallies, PROT_READ | PROT_WRITE,
                   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    if (!child) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (model_open_record(&record, path) != 0) {
            _exit(1);
        }
        for (uint64_t at = 0; at < STEADY_BUFFERS; at++) {
            track(THREADS * ADDRESSES + at, STEADY_BYTES);
        }
        for (unsigned at = 1; at < THREADS; at++) {
            pthread_create(&(pthread_t){0}, NULL, churn, &tallies[at]);
        }
        churn(tallies);
    }
    while (!tallies[0].changes || !tallies[THREADS - 1].changes) {
        assert_int_equal(waitpid(child, NULL, WNOHANG), 0);
        usleep(100);
    }
    return child;
}

static void kill_writer(pid_t child)
{
    kill(child, SIGKILL);
    assert_int_equal(waitpid(child, NULL, 0), child);
}

/* Checks each buffer, and sums them by thread. The last sum is of the steady ones. */
static void check_buffers(struct reader_list *list, uint64_t sums[THREADS + 1])
{
    bool is_listed[(THREADS + 1) * ADDRESSES] = {false};
    for (size_t at = 0; at < list->count; at++) {
        char text[MODEL_TEXT_BYTES];
        const struct reader_buffer *buffer = &list->buffers[at];
        assert_in_range(buffer->address, 0, COUNT_OF(is_listed) - 1);
        assert_false(is_listed[buffer->address]);
        is_listed[buffer->address] = true;
        sums[buffer->address / ADDRESSES] += buffer->bytes;
        assert_true(list->nameless || (list->partial && file.record.torn) ||
                    has_text(list, buffer->label, model_text((uint32_t)buffer->bytes, text)));
    }
    assert_int_equal(sums[THREADS], STEADY_BUFFERS * STEADY_BYTES);
}

static void random_kills_leave_what_the_threads_counted(void **path)
{
    uint64_t random = 1;
    const char *kills = getenv("KILLS");
    for (unsigned long left = kills ? strtoul(kills, NULL, 10) : 100; left; left--) {
        pid_t child = start_writer(*path);
        usleep(random_below(&random, 10000));
        kill_writer(child);

        struct reader_list list;
        uint64_t sums[THREADS + 1] = {0};
        assert_true(reader_file_open(&file, *path));
        assert_true(reader_file_list(&file, READER_LATEST, &list));
        assert_false(file.record.live || list.partial || list.nameless);
        check_buffers(&list, sums);
        for (unsigned at = 0; at < THREADS; at++) {
            assert_true(sums[at] == tallies[at].before || sums[at] == tallies[at].after);
        }
        reader_list_free(&list);
        assert_true(reader_file_list(&file, FORMAT_MARK_ARRAY_PEAK, &list));
        check_buffers(&list, (uint64_t[THREADS + 1]){0});
        reader_list_free(&list);
        reader_file_close(&file);
        unlink(*path);
        munmap(tallies, THREADS * sizeof *tallies);
    }
}

static void live_reads_are_right_or_say_that_they_are_partial(void **path)
{
    pid_t child = start_writer(*path);
    assert_true(reader_file_open(&file, *path));
    for (unsigned round = 0; round < 60 || file.record.collections < 3; round++) {
        struct reader_list list;
        uint64_t sums[THREADS + 1] = {0};
        enum format_mark_kind mark = round % 3 ? READER_LATEST : FORMAT_MARK_ARRAY_PEAK;
        if (!reader_file_list(&file, mark, &list)) {
            fail_msg("the record %s", file.record.error);
        }
        assert_true(file.record.live);
        check_buffers(&list, sums);
        uint64_t listed = 0;
        for (unsigned at = 0; at <= THREADS; at++) {
            listed += sums[at];
        }
        assert_true(list.partial || !list.unlisted_bytes);
        if (!file.record.torn) {
            assert_int_equal(listed + list.unlisted_bytes, mark == READER_LATEST
                                                               ? file.record.ledgers[0].live_bytes
                                                               : file.record.marks[mark].bytes);
        }
        reader_list_free(&list);
    }
    reader_file_close(&file);
    kill_writer(child);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(random_kills_leave_what_the_threads_counted),
        SCRATCH_TEST(live_reads_are_right_or_say_that_they_are_partial),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
