/* Walks the loader's list. It holds its lock meanwhile, so no object can go away. */
#include "capture/loader/objects.h"

#include <dlfcn.h>
#include <gnu/libc-version.h>

static unsigned long long loads_seen;

static struct object object_of(const struct dl_phdr_info *info)
{
    struct object object = {info->dlpi_name, info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum};
    for (size_t at = 0; at < object.segment_count; at++) {
        if (object.segments[at].p_type == PT_DYNAMIC) {
            object.dynamic = (const ElfW(Dyn) *)(object.bias + object.segments[at].p_vaddr);
        }
    }
    object.symbols = object_table(&object, DT_SYMTAB);
    object.strings = object_table(&object, DT_STRTAB);
    return object;
}

static bool is_this_library(const struct object *object)
{
    return object_contains(object, &loads_seen);
}

struct scan {
    void (*visit)(const struct object *object);
    unsigned long long loads;
    unsigned long long unloads;
    size_t count;
    size_t position;
    bool list_changed;
};

static int count_objects(struct dl_phdr_info *info, size_t size, void *context)
{
    (void)size;
    struct scan *scan = context;
    if (info->dlpi_adds == loads_seen) {
        return 1;
    }
    scan->loads = info->dlpi_adds;
    scan->unloads = info->dlpi_subs;
    scan->count++;
    return 0;
}

/* New objects join at the end of the list. */
static int visit_if_new(struct dl_phdr_info *info, size_t size, void *context)
{
    (void)size;
    struct scan *scan = context;
    scan->list_changed = info->dlpi_subs != scan->unloads;
    if (scan->list_changed || scan->loads <= loads_seen) {
        return 1;
    }
    size_t left = scan->count - scan->position++;
    if (left <= scan->loads - loads_seen) {
        struct object object = object_of(info);
        if (object.symbols && !is_this_library(&object)) {
            scan->visit(&object);
        }
    }
    if (left == 1) {
        loads_seen = scan->loads;
    }
    return left == 1;
}

void objects_each_new(void (*visit)(const struct object *object))
{
    struct scan scan;
    do {
        scan = (struct scan){.visit = visit};
        if (dl_iterate_phdr(count_objects, &scan)) {
            return;
        }
        /* Another thread's objects are listed before they are relocated. This waits for it. */
        dlsym_real(RTLD_NEXT, "dlsym");
        dl_iterate_phdr(visit_if_new, &scan);
    } while (scan.list_changed);
}

struct search {
    const void *wanted;
    void *found;
    bool skips_until_us;
};

static int search_for_symbol(struct dl_phdr_info *info, size_t size, void *context)
{
    (void)size;
    struct search *search = context;
    struct object object = object_of(info);
    if (is_this_library(&object)) {
        search->skips_until_us = false;
    } else if (!search->skips_until_us) {
        search->found = object_symbol(&object, search->wanted);
    }
    return search->found != NULL;
}

void *objects_symbol(const char *name)
{
    struct search search = {.wanted = name};
    dl_iterate_phdr(search_for_symbol, &search);
    return search.found;
}

void *objects_symbol_after_us(const char *name)
{
    struct search search = {.wanted = name, .skips_until_us = true};
    dl_iterate_phdr(search_for_symbol, &search);
    return search.found;
}

static int search_for_address(struct dl_phdr_info *info, size_t size, void *context)
{
    (void)size;
    struct search *search = context;
    struct object object = {info->dlpi_name, info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum};
    if (!object_contains(&object, search->wanted)) {
        return 0;
    }
    *(struct object *)search->found = object_of(info);
    return 1;
}

bool objects_find(const void *address, struct object *found)
{
    return dl_iterate_phdr(search_for_address, &(struct search){address, found});
}

static int stop_at_us_or_libc(struct dl_phdr_info *info, size_t size, void *found_us)
{
    (void)size;
    struct object object = object_of(info);
    *(bool *)found_us = is_this_library(&object);
    return *(bool *)found_us || object_contains(&object, gnu_get_libc_version());
}

bool objects_preloaded(void)
{
    bool found_us = false;
    dl_iterate_phdr(stop_at_us_or_libc, &found_us);
    return found_us;
}
