/* Steps a process one instruction at a time, and reads its record as if it had died there. */
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "observer_fixture.h"

/* The queue is full of these when stepping starts, so each new event drops one. */
enum { EARLIER_RUNS = OBSERVER_QUEUE_LENGTH };

static void be_stepped(const char *folder)
{
    memtally_start(&(struct memtally_options){sizeof(struct memtally_options), folder});
    use_test_settings();
    set("sample_loads", "1");
    set("sample_executions", "1");
    memtally_model *model = open_model("net");
    execute(model, EARLIER_RUNS - 1);
    memtally_model_close(model);
    ptrace(PTRACE_TRACEME, 0, NULL, NULL);
    raise(SIGSTOP);

    int64_t phase = memtally_span_begin("phase");
    model = open_model("net");
    memtally_span_fail(memtally_execute_begin(model), "Error", "message", NULL);
    memtally_model_close(model);
    memtally_span_end(phase, NULL);
    _exit(0);
}

/* Each only ever rises, and by one at a time. */
struct progress {
    int64_t executions;
    int64_t failures;
    int64_t events;
    size_t most_open;
};

static void advance(int64_t *figure, int64_t now)
{
    assert_in_range(now, *figure, *figure + 1);
    *figure = now;
}

static void check(const struct observer_snapshot *snapshot, struct progress *progress)
{
    assert_int_equal(snapshot->model_count, 1);
    advance(&progress->executions, snapshot->models[0].counts.executions);
    advance(&progress->failures, snapshot->models[0].counts.failures);
    advance(&progress->events, (int64_t)snapshot->event_count +
                                   (int64_t)snapshot->losses.events[MEMTALLY_REASON_SAMPLED]);
    for (size_t at = 0; at < snapshot->span_count; at++) {
        assert_string_equal(snapshot->spans[at].name, at ? "net" : "phase");
        assert_int_equal(snapshot->spans[at].kind,
                         at ? MEMTALLY_EVENT_EXECUTE : MEMTALLY_EVENT_PHASE);
        progress->most_open = at + 1 > progress->most_open ? at + 1 : progress->most_open;
    }
    for (size_t at = 0; at < snapshot->event_count; at++) {
        const struct memtally_event *event = &snapshot->events[at].event;
        bool failed = event->reason == MEMTALLY_REASON_FAILURE;
        assert_string_equal(event->name, event->kind == MEMTALLY_EVENT_PHASE ? "phase" : "net");
        assert_string_equal(event->error_message, failed ? "message" : "");
        assert_int_equal(event->success, !failed);
    }
}

static void the_record_is_right_after_every_instruction(void **state)
{
    (void)state;
    char folder[] = "/tmp/memtally-test-XXXXXX";
    assert_non_null(mkdtemp(folder));
    pid_t child = fork();
    if (!child) {
        be_stepped(folder);
    }
    int status;
    waitpid(child, &status, 0);

    char pattern[64];
    glob_t found;
    snprintf(pattern, sizeof pattern, "%s/*/*" FORMAT_SUFFIX, folder);
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    int descriptor = open(found.gl_pathv[0], O_RDONLY);
    size_t size = (size_t)lseek(descriptor, 0, SEEK_END);
    const char *record = mmap(NULL, size, PROT_READ, MAP_SHARED, descriptor, 0);
    unlink(found.gl_pathv[0]);
    *strrchr(found.gl_pathv[0], '/') = '\0';
    rmdir(found.gl_pathv[0]);
    rmdir(folder);
    globfree(&found);

    const char *section = record + size - OBSERVER_SECTION_BYTES;
    struct observer_section *seen = calloc(1, sizeof *seen);
    struct progress progress = {.executions = EARLIER_RUNS - 1, .events = EARLIER_RUNS};
    while (WIFSTOPPED(status)) {
        if (memcmp((const char *)seen, section, sizeof *seen) != 0) {
            memcpy(seen, section, sizeof *seen);
            struct observer_snapshot *snapshot = observer_snapshot_read(record, size, false);
            check(snapshot, &progress);
            observer_snapshot_free(snapshot);
        }
        ptrace(PTRACE_SINGLESTEP, child, NULL, NULL);
        waitpid(child, &status, 0);
    }
    free(seen);
    assert_int_equal(status, 0);
    assert_int_equal(progress.executions, EARLIER_RUNS);
    assert_int_equal(progress.failures, 1);
    assert_int_equal(progress.events, EARLIER_RUNS + 3);
    assert_int_equal(progress.most_open, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_record_is_right_after_every_instruction),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
