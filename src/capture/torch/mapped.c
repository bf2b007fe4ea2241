/*
 * Storage in files and shared memory. A mapping is not an array: a checkpoint is one mapping that
 * many storages are cut from. So a storage is counted once a tensor uses it.
 */
#include <errno.h>
#include <sys/mman.h>

#include "capture/heap/heap.h"
#include "capture/site.h"
#include "capture/torch/torch.h"
#include "record/ranges.h"

/* Where shared memory is passed by name, this much at its start holds a reference count. */
enum { SHARING_HEADER_BYTES = 64 };

/* Each range's value is the flags for its rows. */
static struct ranges *mappings;

bool torch_mapping_start(void)
{
    return (mappings = capture_allocate_state(sizeof *mappings));
}

static void add_mapping(const void *start, size_t bytes, uint8_t flags)
{
    struct record *record = capture_lock();
    if (record) {
        if (!ranges_find(mappings, (uintptr_t)start, (uintptr_t)start + bytes)) {
            ranges_add(mappings, record, (uintptr_t)start, (uintptr_t)start + bytes, flags);
        }
        capture_unlock(record);
    }
}

void torch_adopt_mapping(const struct torch_storage *storage, uint8_t flags)
{
    add_mapping(storage->pointer.data, (size_t)storage->bytes, flags);
}

void torch_count_if_mapped(struct torch_storage *storage)
{
    struct record_buffer buffer = {.address = (uintptr_t)storage->pointer.data,
                                   .bytes = (uint64_t)storage->bytes,
                                   .ledger = torch_cpu_ledger};
    struct record *record = capture_lock_if_open();
    if (!record) {
        return;
    }
    struct range *found = ranges_find(mappings, buffer.address, buffer.address + 1);
    struct range mapping = found ? *found : (struct range){0};
    bool is_whole =
        mapping.end == buffer.address + buffer.bytes &&
        (mapping.start == buffer.address || mapping.start + SHARING_HEADER_BYTES == buffer.address);
    bool is_counted = is_whole && record_find(record, torch_cpu_ledger, buffer.address);
    capture_unlock(record);
    buffer.flags = (uint8_t)mapping.value;
    /* PyTorch knows a whole mapping by its deleter, so that row is left for munmap to end. */
    if (found && !is_whole) {
        torch_borrow(storage, buffer.flags);
    } else if (found && !is_counted && (record = site_lock_for_array(&buffer))) {
        record_track(record, &buffer);
        capture_unlock(record);
    }
}

static void *map(void *wanted, size_t bytes, int protection, int flags, int descriptor,
                 off_t offset)
{
    void *start = mmap(wanted, bytes, protection, flags, descriptor, offset);
    if (start != MAP_FAILED && !(flags & MAP_ANONYMOUS)) {
        int saved_errno = errno;
        add_mapping(start, bytes, heap_file_flags(descriptor));
        errno = saved_errno;
    }
    return start;
}

static int unmap(void *start, size_t bytes)
{
    struct record *record = capture_lock_if_open();
    if (record) {
        struct range *mapping = ranges_find(mappings, (uintptr_t)start, (uintptr_t)start + bytes);
        if (mapping) {
            torch_untrack_locked(record, torch_cpu_ledger, mapping->start);
            torch_untrack_locked(record, torch_cpu_ledger, mapping->start + SHARING_HEADER_BYTES);
            ranges_remove(mappings, mapping);
        }
        capture_unlock(record);
    }
    return munmap(start, bytes);
}

/* These call mmap and munmap by name, so that the heap's hooks see the mapping too. */
static void *unused = &unused;
static const struct hook hooks[] = {
    HOOK("mmap", map, unused),
    HOOK("munmap", unmap, unused),
    HOOK("mmap64", map, unused),
};
const struct torch_hooks torch_mapping_hooks = {hooks, CAPTURE_COUNT(hooks), "libtorch_cpu.so", 2,
                                                "mapped and shared tensors are not counted"};
