#include <stdio.h>
#include <stdlib.h>

#include "api/api.h"
#include "runs/runs.h"

const char *memtally_error_text(int error)
{
    switch (error) {
    case MEMTALLY_OK:
        return "no error";
    case MEMTALLY_ERROR_NOT_STARTED:
        return "memtally has not been started";
    case MEMTALLY_ERROR_ARGUMENT:
        return "an argument is out of range";
    case MEMTALLY_ERROR_NOT_TRACKED:
        return "no buffer is tracked at that address";
    case MEMTALLY_ERROR_NO_DEVICE:
        return "no arrays have been tracked on a device of that name";
    case MEMTALLY_ERROR_LIMIT:
        return "a limit stated in memtally.h has been reached";
    case MEMTALLY_ERROR_NO_MEMORY:
        return "memtally itself is out of memory";
    case MEMTALLY_ERROR_FILE:
        return "the record's file could not be created";
    case MEMTALLY_ERROR_NO_SPAN:
        return "no span with that key is open";
    case MEMTALLY_ERROR_SETTING:
        return "a setting has an unknown name or a bad value";
    case MEMTALLY_ERROR_NO_RUN:
        return "there is no record of an earlier run";
    case MEMTALLY_ERROR_WRITE:
        return "the events could not be written";
    default:
        return "unknown error";
    }
}

int memtally_start(const struct memtally_options *options)
{
    if (options && !API_REACHES(options, struct memtally_options, in_memory)) {
        return MEMTALLY_ERROR_ARGUMENT;
    }
    const char *run = getenv(RUNS_VARIABLE);
    return process_start(&(struct process_options){
        .run = run && *run ? run : NULL,
        .new_run_in = options ? options->directory : NULL,
        .in_memory = options && options->in_memory,
    });
}

void memtally_stop(void)
{
    process_stop();
}

int memtally_run_path(char *buffer, size_t size)
{
    struct record *record = process_lock();
    if (!record) {
        return MEMTALLY_ERROR_NOT_STARTED;
    }
    int length = snprintf(buffer, size, "%s", record->on_disk ? process_run_path() : "");
    process_unlock(record);
    return length;
}

int64_t memtally_copy_record(void *buffer, size_t size)
{
    struct record *record = process_lock();
    if (!record) {
        return MEMTALLY_ERROR_NOT_STARTED;
    }
    size_t needed = record_copy(record, buffer, buffer ? size : 0);
    process_unlock(record);
    return (int64_t)needed;
}
