/*
 * usage: observed finish|die. An app that embeds the observer. Its model's load peaks at 56 MiB and
 * keeps 8. It first prints the events that its previous run left.
 */
#include <memtally.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#define MIB (UINT64_C(1) << 20)

int main(int argc, char **argv)
{
    memtally_model *model;
    if (argc != 2 || memtally_start(NULL) || memtally_model_open("resnet50", &model)) {
        return 1;
    }
    memtally_previous_run(NULL);
    memtally_write_events(STDOUT_FILENO);

    int ledger = memtally_ledger("cpu", MEMTALLY_ARRAY);
    int64_t startup = memtally_span_begin("startup");
    int64_t compile = memtally_compile_begin(model);
    memtally_track(ledger, 1, 48 * MIB, NULL);
    if (strcmp(argv[1], "die") == 0) {
        raise(SIGKILL);
    }
    memtally_track(ledger, 2, 8 * MIB, NULL);
    memtally_untrack(ledger, 1);
    memtally_span_end(compile, NULL);
    memtally_span_end(startup, NULL);
    for (int at = 0; at < 3; at++) {
        memtally_span_end(memtally_execute_begin(model), NULL);
    }
    return 0;
}
