/*
 * Plays many devices through the real observer, and writes their events as JSON Lines. Prints what
 * truly happened to stderr. Its settings come from the environment.
 *
 * usage: fleet_devices MODEL LOADS MOST_EXECUTIONS OOM_CHANCE COMPILE_OOM_CHANCE PEAK_MIB SEED
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "memtally.h"

enum { MIB = 1 << 20, LOADS_IN_PROCESS = 25 };

static const double OTHER_FAILURE_CHANCE = 0.0005;
static const double PRESSURE_CHANCE = 0.05;

static struct {
    long executions;
    long execution_ooms;
    long execution_failures;
    long compile_ooms;
    long load_ooms;
} truth;

static int64_t remaining_bytes;

static int64_t read_remaining(void *context)
{
    (void)context;
    return remaining_bytes;
}

static void check(int64_t result)
{
    if (result < 0) {
        fprintf(stderr, "%s\n", memtally_error_text((int)result));
        exit(1);
    }
}

static void start_process(void)
{
    char seed[32];
    snprintf(seed, sizeof seed, "%ld", lrand48());
    remaining_bytes = (int64_t)(drand48() < PRESSURE_CHANCE ? 128 : 2048) * MIB;
    memtally_stop();
    check(memtally_start(&(struct memtally_options){sizeof(struct memtally_options), NULL, 1}));
    check(memtally_configure("seed", seed, NULL, 0));
    check(memtally_set_observer(&(struct memtally_observer){sizeof(struct memtally_observer),
                                                            .remaining_memory = read_remaining}));
}

/* One execution in 20 needs four times the usual memory. Returns whether it ran out. */
static int execute(memtally_model *model, double oom_chance, uint64_t peak_bytes)
{
    int ledger = memtally_ledger("cpu", MEMTALLY_ARRAY);
    int64_t span = memtally_execute_begin(model);
    check(memtally_track(ledger, 1, drand48() < 0.05 ? 4 * peak_bytes : peak_bytes, NULL));
    check(memtally_untrack(ledger, 1));
    int is_oom = drand48() < oom_chance;
    int fails = is_oom || drand48() < OTHER_FAILURE_CHANCE;
    truth.executions++;
    truth.execution_ooms += is_oom;
    truth.execution_failures += fails;
    check(!fails   ? memtally_span_end(span, NULL)
          : is_oom ? memtally_span_fail(span, "RuntimeError", "out of memory: private words", NULL)
                   : memtally_span_fail(span, "ValueError", "\"private words\"", NULL));
    return is_oom;
}

int main(int count, char **arguments)
{
    if (count != 8) {
        return 2;
    }
    long loads = strtol(arguments[2], NULL, 10);
    long most_executions = strtol(arguments[3], NULL, 10);
    double oom_chance = strtod(arguments[4], NULL);
    double compile_oom_chance = strtod(arguments[5], NULL);
    uint64_t peak_bytes = strtoul(arguments[6], NULL, 10) * MIB;
    srand48(strtol(arguments[7], NULL, 10));
    for (long load = 0; load < loads; load++) {
        if (load % LOADS_IN_PROCESS == 0) {
            start_process();
        }
        memtally_model *model;
        check(memtally_model_open(arguments[1], &model));
        int64_t span = memtally_compile_begin(model);
        int ran_out = drand48() < compile_oom_chance;
        truth.compile_ooms += ran_out;
        check(ran_out ? memtally_span_fail(span, "MemoryError", NULL, NULL)
                      : memtally_span_end(span, NULL));
        for (long left = ran_out ? 0 : 1 + lrand48() % most_executions; left > 0; left--) {
            ran_out |= execute(model, oom_chance, peak_bytes);
        }
        truth.load_ooms += ran_out;
        memtally_model_close(model);
        check(memtally_write_events(STDOUT_FILENO));
    }
    fprintf(stderr,
            "{\"loads\": %ld, \"executions\": %ld, \"execution_ooms\": %ld, "
            "\"execution_failures\": %ld, \"compile_ooms\": %ld, \"load_ooms\": %ld}\n",
            loads, truth.executions, truth.execution_ooms, truth.execution_failures,
            truth.compile_ooms, truth.load_ooms);
    return 0;
}
