/* What a process's mappings hold, and how much of it earlier processes have counted already. */
#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/hash.h"
#include "watch/launch.h"
#include "watch/survey.h"

enum {
    /* Any more are counted with the libraries. */
    MAX_OBJECTS = 16384,
    FILE_PROBES = 128,
    ANONYMOUS_PROBES = 256,
    /* The one object that stands for all libraries and small files. */
    LIBRARIES_KEY = 0,
};

#define READ_WHOLE_BYTES (8 * MIB)

/* A file, a piece of shared memory, or the anonymous memory of processes forked from one. */
struct object {
    uint64_t key;
    uint64_t counted_bytes;
};

static int compare_keys(const void *first, const void *second)
{
    uint64_t left = ((const struct object *)first)->key;
    uint64_t right = ((const struct object *)second)->key;
    return (left > right) - (left < right);
}

/*
 * Which pages are shared with whom is for root alone to know. So a process is taken to share with
 * those before it as many as it can, which never counts a page twice. Returns how many bytes.
 * What does not fit in the object's `size` must be repeated, even if no other process has touched
 * it.
 */
static uint64_t claim(struct survey *survey, uint64_t key, uint64_t common, uint64_t offered,
                      uint64_t size)
{
    struct object **found = tfind(&(struct object){key}, &survey->objects, compare_keys);
    if (!found) {
        struct object *object = survey->object_count < MAX_OBJECTS ? malloc(sizeof *object) : NULL;
        if (!object) {
            return common;
        }
        *object = (struct object){key};
        if (!(found = tsearch(object, &survey->objects, compare_keys))) {
            free(object);
            return common;
        }
        survey->object_count++;
    }
    uint64_t counted = (*found)->counted_bytes;
    uint64_t repeated =
        bytes_max(bytes_min(common, counted), bytes_over(offered, bytes_over(size, counted)));
    (*found)->counted_bytes += offered - repeated;
    return repeated;
}

struct mapping {
    uint64_t start;
    uint64_t end;
    uint64_t offset;
    uint64_t key;
    uint64_t inode;
    const char *permissions;
    const char *path;
};

/* "START-END PERMISSIONS OFFSET MAJOR:MINOR INODE   PATH". sscanf would cost more than the read. */
static struct mapping parse(char *line)
{
    struct mapping mapping = {.start = strtoull(line, &line, 16)};
    mapping.end = strtoull(line + 1, &line, 16);
    mapping.permissions = line + 1;
    if (mapping.end - mapping.start >= SURVEY_LEAST_MAPPING_BYTES) {
        mapping.offset = strtoull(line + 5, &line, 16);
        uint64_t major = strtoull(line, &line, 16);
        uint64_t minor = strtoull(line + 1, &line, 16);
        mapping.inode = strtoull(line, &line, 10);
        /* Processes that map different parts of a file have nothing in common. */
        mapping.key = hash_word(hash_word(hash_word(mapping.offset, major), minor), mapping.inode);
        line[strcspn(line, "\n")] = '\0';
        mapping.path = line + strspn(line, " ");
    }
    return mapping;
}

static bool is_library(const char *path)
{
    const char *at = strstr(strrchr(path, '/') ? strrchr(path, '/') : path, ".so");
    return at && (at[3] == '\0' || at[3] == '.' || at[3] == ' ');
}

static bool is_own_record(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot && strcmp(dot, FORMAT_SUFFIX) == 0;
}

static bool starts_with(const char *path, const char *start)
{
    return strncmp(path, start, strlen(start)) == 0;
}

/* How much of a mapping is shared memory that holds RAM, whoever touched it. */
static uint64_t filled_in(const struct supervisor *supervisor, uint32_t pid,
                          const struct mapping *mapping, const struct survey_filled *filled)
{
    uint64_t bytes = mapping->end - mapping->start;
    for (size_t at = 0; at < filled->count; at++) {
        if (filled->starts[at] == mapping->start) {
            return bytes;
        }
    }
    /* Asking after any other file might wait on a network. */
    bool is_named = starts_with(mapping->path, "/dev/shm/");
    if (!is_named && !starts_with(mapping->path, "/memfd:") &&
        strcmp(mapping->path, "/dev/zero (deleted)") != 0) {
        return 0;
    }
    /* This also reaches a file with no name, but needs CAP_SYS_ADMIN. */
    char link[80];
    snprintf(link, sizeof link, "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, pid, mapping->start,
             mapping->end);
    struct stat file;
    bool found = (is_named && stat(mapping->path, &file) == 0) || stat(link, &file) == 0;
    return found && file.st_ino == mapping->inode
               ? parts_filled(&file, mapping->offset, bytes, supervisor->header->identity.wall_ns)
               : 0;
}

static void list_file(struct watch_files *list, const struct mapping *mapping, uint64_t resident)
{
    struct watch_file file = {.mapped_bytes = mapping->end - mapping->start,
                              .resident_bytes = resident};
    const char *path = mapping->path + bytes_over(strlen(mapping->path), sizeof file.path - 1);
    snprintf(file.path, sizeof file.path, "%s", path);
    uint32_t at = 0;
    while (at < list->count && strcmp(list->files[at].path, file.path) != 0) {
        at++;
    }
    if (at < list->count) {
        file.mapped_bytes += list->files[at].mapped_bytes;
        file.resident_bytes += list->files[at].resident_bytes;
    } else if (list->count < WATCH_MAX_FILES) {
        list->count++;
    } else if (list->files[--at].resident_bytes >= resident) {
        return;
    }
    for (; at && list->files[at - 1].resident_bytes < file.resident_bytes; at--) {
        list->files[at] = list->files[at - 1];
    }
    list->files[at] = file;
}

void survey_mappings(struct supervisor *supervisor, struct watched *process,
                     struct pagemap *pagemap, struct watch_sample *sample,
                     const struct survey_filled *filled, struct watch_files *files)
{
    FILE *maps = fdopen(watch_open_process_file(process->entry->pid, "maps"), "r");
    if (!maps) {
        pagemap->failed = true;
        return;
    }
    struct survey *survey = &supervisor->survey;
    bool has_relatives = survey_has_relatives(&supervisor->tree, process);
    uint64_t anonymous = sample->resident.anonymous_bytes;
    struct residence in_anonymous = {0};
    uint64_t measured = 0;
    uint64_t own = 0;
    uint64_t unprobed = 0;
    uint64_t shared_in_ram = 0;
    uint64_t shared_resident = 0;
    unsigned allowance = SURVEY_MAX_MAPPINGS;
    bool is_hooked = process->record;
    bool has_mappings = false;
    char *line = NULL;
    for (size_t size = 0; allowance && getline(&line, &size, maps) > 0; has_mappings = true) {
        is_hooked = is_hooked || strstr(line, LAUNCH_LIBRARY_NAME);
        struct mapping mapping = parse(line);
        uint64_t bytes = mapping.end - mapping.start;
        if (mapping.permissions[0] == 'r' && (!mapping.path || is_library(mapping.path))) {
            unprobed += bytes;
        }
        if (!mapping.path || mapping.permissions[0] != 'r') {
            continue;
        }
        if (mapping.path[0] != '/' && mapping.permissions[3] == 'p') {
            if (has_relatives) {
                uint64_t stride = bytes_max(anonymous, bytes) / ANONYMOUS_PROBES;
                pagemap_count(pagemap, mapping.start, mapping.end, stride, &in_anonymous);
                allowance--;
            }
        } else if (!is_library(mapping.path) && !is_own_record(mapping.path)) {
            struct residence found = {0};
            pagemap_count(pagemap, mapping.start, mapping.end,
                          bytes <= READ_WHOLE_BYTES ? 0 : bytes / FILE_PROBES, &found);
            allowance--;
            uint64_t resident = (uint64_t)(found.sole_backed + found.common_backed + 0.5);
            uint64_t in_ram = filled_in(supervisor, process->entry->pid, &mapping, filled);
            uint64_t held = bytes_max(resident, in_ram);
            in_anonymous.sole_anonymous += found.sole_anonymous;
            measured += held;
            if (in_ram) {
                /* It may map the same pages twice. */
                uint64_t key = hash_word(hash_word(0, process->entry->serial), mapping.inode);
                shared_in_ram += in_ram - claim(survey, key, in_ram, in_ram, UINT64_MAX);
                shared_resident += resident;
            }
            own += held - claim(survey, mapping.key,
                                bytes_max((uint64_t)found.common_backed, in_ram), held, bytes);
            list_file(files, &mapping, resident);
        }
    }
    free(line);
    fclose(maps);
    /* A process that has died meanwhile has no mappings at all. */
    pagemap->failed |= !has_mappings;
    /* A smaller process may still be in the loader. */
    if (!is_hooked && allowance && !pagemap->failed && anonymous > 4 * MIB) {
        process->entry->flags |= WATCH_PROCESS_UNHOOKED;
    }

    /* The process has run on since its sample, and a page must not count twice because of that. */
    struct format_resident later = sample_reread(process);
    uint64_t backed = bytes_min(sample->resident.file_bytes + sample->resident.shared_bytes,
                                later.file_bytes + later.shared_bytes);
    parts_set_untouched_shared(sample, bytes_over(shared_in_ram, shared_resident), process->shared);
    uint64_t rest = bytes_over(backed + parts_untouched_shared(sample), measured);
    process->next_share.own_backed_bytes =
        own + rest - claim(survey, LIBRARIES_KEY, rest, rest, UINT64_MAX);
    /* Libraries' data and small mappings are inherited too, and seldom written. */
    uint64_t inherited = (uint64_t)in_anonymous.common_anonymous;
    inherited += bytes_min(inherited, unprobed);
    /* Pages that were only ever read are all the zero page, which is shared but not resident. */
    uint64_t common = bytes_min(inherited, bytes_over(bytes_max(anonymous, later.anonymous_bytes),
                                                      (uint64_t)in_anonymous.sole_anonymous));
    sample->private_bytes = bytes_over(anonymous, common);
    process->next_share.repeated_anonymous_bytes =
        claim(survey, process->image, common, common, UINT64_MAX);
}
