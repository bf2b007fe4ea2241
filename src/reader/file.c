/* Maps a record's file, and reads a live one again until it gets a whole list. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/os.h"
#include "reader/reader.h"
#include "support/memory.h"

enum { RETRY_NS = 20 * 1000 * 1000, RETRY_FOR_NAMES_NS = 250 * 1000 * 1000 };

static void unmap(struct reader_record *record)
{
    if (record->data) {
        munmap((void *)record->data, record->size);
    }
    record->data = NULL;
    record->size = 0;
    record->section_count = 0;
}

static bool map_descriptor(struct reader_record *record, int descriptor)
{
    /* Asked first: a file that nobody writes now has its final size. */
    bool live = os_file_in_use(descriptor);
    struct stat status;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
        return reader_fail(record, "is not a memtally record");
    }
    size_t size = (size_t)status.st_size;
    const void *data = record->data;
    if (size != record->size) {
        unmap(record);
        data = size ? mmap(NULL, size, PROT_READ, MAP_SHARED, descriptor, 0) : NULL;
    }
    if (data == MAP_FAILED) {
        return reader_fail(record, "cannot be mapped: %s", strerror(errno));
    }
    return reader_open(record, data, size, live);
}

static bool refresh(struct reader_file *file)
{
    int descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (descriptor < 0 && errno == ENOENT && file->record.data) {
        /* It was removed during the read, and the mapping still has it. */
        return reader_open(&file->record, file->record.data, file->record.size, true);
    }
    if (descriptor < 0) {
        return reader_fail(&file->record, "cannot be opened: %s", strerror(errno));
    }
    bool opened = map_descriptor(&file->record, descriptor);
    close(descriptor);
    return opened;
}

bool reader_file_open(struct reader_file *file, const char *path)
{
    file->path = must(strdup(path));
    file->record.data = NULL;
    file->record.size = 0;
    return refresh(file);
}

static bool is_worth_retrying(const struct reader_record *record, const struct reader_list *list,
                              uint64_t elapsed_ns)
{
    bool could_be_whole = list->partial && !(record->flags & FORMAT_SPILLED);
    return record->live && ((could_be_whole && elapsed_ns < RETRY_NS) ||
                            (list->nameless && elapsed_ns < RETRY_FOR_NAMES_NS));
}

bool reader_file_list(struct reader_file *file, enum format_mark_kind mark,
                      struct reader_list *list)
{
    struct reader_record *record = &file->record;
    uint64_t start_ns = os_monotonic_ns();
    while ((!record->live || refresh(file)) && reader_list(record, mark, list)) {
        if (!is_worth_retrying(record, list, os_monotonic_ns() - start_ns)) {
            /* The list is a copy, so the file's pages need not count against this process. */
            madvise((void *)record->data, record->size, MADV_DONTNEED);
            return true;
        }
        reader_list_free(list);
    }
    return false;
}

void reader_file_close(struct reader_file *file)
{
    unmap(&file->record);
    free(file->path);
    file->path = NULL;
}
