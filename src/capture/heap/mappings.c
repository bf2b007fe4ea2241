/* mmap and its kin. A mapping can lose any part of itself, so they are also kept in order. */
#include <errno.h>
#include <linux/magic.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "capture/heap/heap.h"
#include "capture/python/python.h"
#include "capture/site.h"
#include "record/ranges.h"

/* A range's value is its ledger, whether it is shared, and its place, which is in whole pages. */
enum { LEDGER_MASK = 0xFF, IS_SHARED = 0x100 };
#define PLACE_MASK (~UINT64_C(0xFFF))

static struct ranges *mappings;
static uint8_t anonymous_ledger;
static uint8_t file_ledger;

bool heap_mappings_start(void)
{
    int anonymous = process_ledger("host", FORMAT_KIND_MAPPING);
    int file = process_ledger("host", FORMAT_KIND_MAPPED_FILE);
    anonymous_ledger = (uint8_t)anonymous;
    file_ledger = (uint8_t)file;
    mappings = capture_allocate_state(sizeof *mappings);
    return anonymous >= 0 && file >= 0 && mappings && heap_shared_start();
}

uint8_t heap_file_flags(int descriptor)
{
    struct stat status;
    struct statfs system;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
        return 0;
    }
    bool is_in_memory = fstatfs(descriptor, &system) == 0 && system.f_type == TMPFS_MAGIC;
    return is_in_memory ? FORMAT_SLOT_SHARED : FORMAT_SLOT_FILE_BACKED;
}

static uintptr_t whole_pages(uintptr_t bytes)
{
    uintptr_t page_bytes = (uintptr_t)getpagesize();
    return (bytes + page_bytes - 1) & -page_bytes;
}

static void add_mapping(struct record *record, struct record_buffer *buffer, uint64_t place)
{
    uint64_t value = buffer->ledger;
    buffer->flags &= (uint8_t)~FORMAT_SLOT_FILLED;
    if (buffer->flags & FORMAT_SLOT_SHARED) {
        value |= IS_SHARED;
        if (heap_shared_add(record, place, buffer->bytes)) {
            value |= place;
            buffer->flags |= FORMAT_SLOT_FILLED;
        }
    }
    if (ranges_add(mappings, record, buffer->address, buffer->address + buffer->bytes, value)) {
        record_track(record, buffer);
    } else if (value & IS_SHARED) {
        heap_shared_remove(record, value & PLACE_MASK, buffer->bytes);
    }
}

static void cut_out(struct record *record, uintptr_t start, size_t bytes)
{
    uintptr_t end = start + whole_pages(bytes);
    for (struct range *range; start < end && (range = ranges_find(mappings, start, end));) {
        struct format_slot *slot = record_find(record, range->value & LEDGER_MASK, range->start);
        uint64_t place = range->value & PLACE_MASK;
        if (range->value & IS_SHARED) {
            heap_shared_remove(record, place, range->end - range->start);
        }
        ranges_remove(mappings, range);
        if (!slot) {
            continue;
        }
        struct record_buffer head = record_buffer_of(slot);
        struct record_buffer tail = head;
        uintptr_t old_end = head.address + head.bytes;
        if (head.address < start) {
            head.bytes = start - head.address;
            add_mapping(record, &head, place);
        } else {
            record_untrack(record, head.ledger, head.address);
        }
        if (end < old_end) {
            tail.address = end;
            tail.bytes = old_end - end;
            add_mapping(record, &tail, place ? place + end - head.address : 0);
        }
    }
}

static void forget(const void *start, size_t bytes)
{
    struct record *record = heap_threshold == SIZE_MAX ? NULL : capture_lock_if_open();
    if (record) {
        python_notice_exit(record);
        cut_out(record, (uintptr_t)start, bytes);
        capture_unlock(record);
    }
}

static format_ref store_file_name(struct record *record, int descriptor)
{
    /* The record's lock guards it; the caller's stack may be small. */
    static char path[OS_PATH_BYTES];
    char link[40];
    snprintf(link, sizeof link, "/proc/thread-self/fd/%d", descriptor);
    ssize_t length = readlink(link, path, sizeof path);
    return length > 0 ? record_bytes(record, path, (size_t)length) : 0;
}

/* Returns false for what is no memory of the program's, such as a device's registers. */
static bool track(void *start, size_t bytes, int flags, int descriptor, off_t offset,
                  const void *caller)
{
    struct record_buffer buffer = {.address = (uintptr_t)start, .bytes = bytes};
    if (flags & MAP_ANONYMOUS) {
        buffer.ledger = anonymous_ledger;
        buffer.flags = flags & MAP_SHARED ? FORMAT_SLOT_SHARED : 0;
    } else if ((buffer.flags = heap_file_flags(descriptor))) {
        buffer.ledger = file_ledger;
    } else {
        return false;
    }
    struct record *record = site_lock(&buffer);
    if (record && start == MAP_FAILED) {
        site_mark_failure(record, &buffer);
    } else if (record) {
        if (!(flags & MAP_ANONYMOUS)) {
            buffer.label = store_file_name(record, descriptor);
        } else if (python_is_object_arena(caller, bytes)) {
            buffer.label = record_string(record, "Python objects");
        }
        cut_out(record, buffer.address, bytes);
        bool may_be_filled = buffer.ledger == file_ledger && buffer.flags & FORMAT_SLOT_SHARED;
        add_mapping(record, &buffer,
                    may_be_filled ? heap_shared_place(record, descriptor, offset, bytes) : 0);
    }
    if (record) {
        capture_unlock(record);
    }
    return true;
}

CAPTURE_EXPORT void *mmap(void *wanted, size_t bytes, int protection, int flags, int descriptor,
                          off_t offset)
{
    void *start = heap_next.mmap(wanted, bytes, protection, flags, descriptor, offset);
    const void *caller = __builtin_return_address(0);
    int saved_errno = errno;
    /* Reserved address space is not memory, and programs probe for huge pages expecting a no. */
    bool matters = bytes >= heap_threshold && protection != PROT_NONE &&
                   (start != MAP_FAILED || (errno == ENOMEM && !(flags & MAP_HUGETLB))) &&
                   heap_threshold != SIZE_MAX && !heap_is_allocator(caller);
    if (!(matters && track(start, bytes, flags, descriptor, offset, caller)) &&
        start != MAP_FAILED && flags & MAP_FIXED) {
        forget(start, bytes);
    }
    errno = saved_errno;
    return start;
}

CAPTURE_EXPORT void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));

CAPTURE_EXPORT int munmap(void *start, size_t bytes)
{
    if (whole_pages((uintptr_t)start) == (uintptr_t)start) {
        forget(start, bytes);
    }
    return heap_next.munmap(start, bytes);
}

/* It holds the lock across the system call, since the old address is free before that returns. */
CAPTURE_EXPORT void *mremap(void *start, size_t bytes, size_t new_bytes, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    void *wanted = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? va_arg(rest, void *) : NULL;
    va_end(rest);

    struct record_buffer buffer = {.ledger = anonymous_ledger};
    bool matters = heap_threshold != SIZE_MAX && !heap_is_allocator(__builtin_return_address(0));
    struct record *record = matters ? site_lock(&buffer) : NULL;
    void *moved = heap_next.mremap(start, bytes, new_bytes, flags, wanted);
    if (!record) {
        return moved;
    }
    struct range *range = ranges_find(mappings, (uintptr_t)start, (uintptr_t)start + 1);
    struct format_slot *old =
        range ? record_find(record, range->value & LEDGER_MASK, range->start) : NULL;
    if (old) {
        buffer = record_buffer_of(old);
    }
    buffer.address = (uintptr_t)moved;
    buffer.bytes = new_bytes;
    if (moved != MAP_FAILED) {
        cut_out(record, (uintptr_t)start, flags & MREMAP_DONTUNMAP ? 0 : bytes);
        cut_out(record, buffer.address, new_bytes);
        if (old || (bytes < heap_threshold && new_bytes >= heap_threshold)) {
            add_mapping(record, &buffer, 0);
        }
    } else if (errno == ENOMEM && flags & MREMAP_MAYMOVE) {
        site_mark_failure(record, &buffer);
    }
    capture_unlock(record);
    return moved;
}
