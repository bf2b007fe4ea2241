/* Reads one loaded ELF object. Nothing here allocates or enters the loader. */
#include <string.h>
#include <sys/auxv.h>

#include "capture/loader/objects.h"

enum { HIDDEN_VERSION = 0x8000 };

size_t object_number(const struct object *object, int64_t tag)
{
    for (const ElfW(Dyn) *entry = object->dynamic; entry && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == tag) {
            return entry->d_un.d_val;
        }
    }
    return 0;
}

const void *object_table(const struct object *object, int64_t tag)
{
    /* The loader relocates these entries, except where the section is read-only. */
    uintptr_t address = object_number(object, tag);
    return (const void *)(address && address < object->bias ? address + object->bias : address);
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool object_is(const struct object *object, const char *prefix)
{
    const char *slash = strrchr(object->path, '/');
    return starts_with(slash ? slash + 1 : object->path, prefix);
}

bool object_needs(const struct object *object, const char *prefix)
{
    for (const ElfW(Dyn) *entry = object->dynamic; entry && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_NEEDED && starts_with(object->strings + entry->d_un.d_val, prefix)) {
            return true;
        }
    }
    return false;
}

bool object_contains(const struct object *object, const void *address)
{
    for (size_t at = 0; at < object->segment_count; at++) {
        const ElfW(Phdr) *segment = &object->segments[at];
        if (segment->p_type == PT_LOAD &&
            (uintptr_t)address - object->bias - segment->p_vaddr < segment->p_memsz) {
            return true;
        }
    }
    return false;
}

static void *definition(const struct object *object, size_t index, const char *name)
{
    const ElfW(Sym) *symbol = &object->symbols[index];
    if (symbol->st_shndx == SHN_UNDEF || strcmp(object->strings + symbol->st_name, name) != 0) {
        return NULL;
    }
    const ElfW(Half) *versions = object_table(object, DT_VERSYM);
    if (versions && versions[index] & HIDDEN_VERSION) {
        return NULL;
    }
    uintptr_t address = object->bias + symbol->st_value;
    if (ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC) {
        return ((void *(*)(unsigned long))address)(getauxval(AT_HWCAP));
    }
    return (void *)address;
}

static void *find_by_gnu_hash(const struct object *object, const uint32_t *table, const char *name)
{
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++) {
        hash = hash * 33 + (unsigned char)*letter;
    }
    uint32_t bucket_count = table[0];
    uint32_t first_hashed = table[1];
    const uint32_t *buckets = (const uint32_t *)((const ElfW(Addr) *)(table + 4) + table[2]);
    const uint32_t *chain = buckets + bucket_count;
    for (uint32_t index = bucket_count ? buckets[hash % bucket_count] : 0; index; index++) {
        uint32_t link = chain[index - first_hashed];
        void *found = (link | 1) == (hash | 1) ? definition(object, index, name) : NULL;
        if (found || link & 1) {
            return found;
        }
    }
    return NULL;
}

void *object_symbol(const struct object *object, const char *name)
{
    const uint32_t *table = object_table(object, DT_GNU_HASH);
    if (table) {
        return find_by_gnu_hash(object, table, name);
    }
    table = object_table(object, DT_HASH);
    void *found = NULL;
    for (uint32_t index = 0; table && !found && index < table[1]; index++) {
        found = definition(object, index, name);
    }
    return found;
}

const void *object_build_id(const struct object *object, size_t *length)
{
    for (size_t at = 0; at < object->segment_count; at++) {
        const ElfW(Phdr) *segment = &object->segments[at];
        const char *notes = (const char *)(object->bias + segment->p_vaddr);
        if (segment->p_type != PT_NOTE || !object_contains(object, notes)) {
            continue;
        }
        size_t mask = segment->p_align == 8 ? 7 : 3;
        for (size_t offset = 0; offset + sizeof(ElfW(Nhdr)) < segment->p_memsz;) {
            const ElfW(Nhdr) *note = (const ElfW(Nhdr) *)(notes + offset);
            size_t content = (offset + sizeof *note + note->n_namesz + mask) & ~mask;
            offset = (content + note->n_descsz + mask) & ~mask;
            if (note->n_type == NT_GNU_BUILD_ID && offset <= segment->p_memsz &&
                note->n_namesz == sizeof "GNU" && memcmp(note + 1, "GNU", sizeof "GNU") == 0) {
                *length = note->n_descsz;
                return notes + content;
            }
        }
    }
    return NULL;
}
