/* Redirects an object's calls by rewriting the slots that the loader filled in. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "capture/loader/objects.h"

#if defined(__x86_64__)
enum { CALL = R_X86_64_JUMP_SLOT, ADDRESS = R_X86_64_GLOB_DAT, POINTER = R_X86_64_64 };
#elif defined(__aarch64__)
enum { CALL = R_AARCH64_JUMP_SLOT, ADDRESS = R_AARCH64_GLOB_DAT, POINTER = R_AARCH64_ABS64 };
#endif

enum { MAX_HOOKS = 64 };

/* The protection that the loader left on a page. It rounds both ends of RELRO down. */
static int protection_of(const struct object *object, uintptr_t address, uintptr_t page_mask)
{
    int protection = PROT_READ;
    for (size_t at = 0; at < object->segment_count; at++) {
        const ElfW(Phdr) *segment = &object->segments[at];
        uintptr_t start = object->bias + segment->p_vaddr;
        uintptr_t end = start + segment->p_memsz;
        if (segment->p_type == PT_GNU_RELRO && (start & page_mask) <= address &&
            address < (end & page_mask)) {
            return PROT_READ;
        }
        if (segment->p_type == PT_LOAD && start <= address && address < end) {
            protection |= (segment->p_flags & PF_W ? PROT_WRITE : 0) |
                          (segment->p_flags & PF_X ? PROT_EXEC : 0);
        }
    }
    return protection;
}

static bool overwrite(const struct object *object, void **place, void *value)
{
    size_t page_bytes = (size_t)getpagesize();
    void *page = (void *)((uintptr_t)place & -page_bytes);
    int protection = object ? protection_of(object, (uintptr_t)place, -page_bytes) : PROT_WRITE;
    bool is_protected = !(protection & PROT_WRITE);
    if (is_protected && mprotect(page, page_bytes, protection | PROT_WRITE) != 0) {
        return false;
    }
    __atomic_store_n(place, value, __ATOMIC_RELEASE);
    if (is_protected) {
        mprotect(page, page_bytes, protection);
    }
    return true;
}

bool objects_overwrite(void **place, void *value)
{
    struct object object;
    return overwrite(objects_find(place, &object) ? &object : NULL, place, value);
}

struct patching {
    const struct object *object;
    const struct hook *hooks;
    size_t count;
    size_t lengths[MAX_HOOKS];
    uint64_t patched;
};

/* The loader's choice is best where it has made one: several libraries may define a name. */
static bool is_bound_elsewhere(const struct object *object, const void *target)
{
    struct object owner;
    return !object_contains(object, target) && objects_find(target, &owner) && *owner.path &&
           !object_contains(&owner, (const void *)is_bound_elsewhere);
}

static void patch_slot(struct patching *patching, const ElfW(Rela) * relocation)
{
    const struct object *object = patching->object;
    const char *name = object->strings + object->symbols[ELF64_R_SYM(relocation->r_info)].st_name;
    size_t length = strlen(name);
    for (size_t at = 0; at < patching->count; at++) {
        const struct hook *hook = &patching->hooks[at];
        if (length != patching->lengths[at] || memcmp(name, hook->symbol, length) != 0) {
            continue;
        }
        void **slot = (void **)(object->bias + relocation->r_offset);
        if (!*hook->real) {
            *hook->real = is_bound_elsewhere(object, *slot) ? *slot : objects_symbol(name);
        }
        if (*hook->real &&
            overwrite(object, slot, hook->replacement ? hook->replacement : *hook->real)) {
            patching->patched |= UINT64_C(1) << at;
        }
    }
}

static void patch_table(struct patching *patching, int64_t table_tag, int64_t size_tag, size_t from)
{
    const ElfW(Rela) *table = object_table(patching->object, table_tag);
    size_t count = table ? object_number(patching->object, size_tag) / sizeof *table : 0;
    for (size_t at = from; at < count; at++) {
        uint64_t type = ELF64_R_TYPE(table[at].r_info);
        if (type == CALL || type == ADDRESS || (type == POINTER && !table[at].r_addend)) {
            patch_slot(patching, &table[at]);
        }
    }
}

uint64_t object_patch(const struct object *object, const struct hook *hooks, size_t count)
{
    struct patching patching = {object, hooks, count < MAX_HOOKS ? count : MAX_HOOKS};
    for (size_t at = 0; at < patching.count; at++) {
        patching.lengths[at] = strlen(hooks[at].symbol);
    }
    patch_table(&patching, DT_JMPREL, DT_PLTRELSZ, 0);
    /* Relative relocations, which are most of them and name no symbol, come first. */
    patch_table(&patching, DT_RELA, DT_RELASZ, object_number(object, DT_RELACOUNT));
    return patching.patched;
}
