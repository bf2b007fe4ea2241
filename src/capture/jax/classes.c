/* Reads jaxlib's symbol table piece by piece: with its names it takes some 100 MB. */
#include "capture/jax/classes.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

enum { SYMBOLS_AT_ONCE = 512, LONGEST_NAME = 512, FILTER_SIZE = 16381 };

#define CLASS_SYMBOLS(name, ...) {__VA_ARGS__},
#define METHOD_ENTRY(name, class, pattern) {class, pattern},

static const char *const SYMBOLS[][2] = {JAX_CLASSES(CLASS_SYMBOLS)};
static const struct {
    enum jax_class class;
    const char *pattern;
} METHODS[] = {JAX_METHODS(METHOD_ENTRY)};

struct jax_classes jax_classes;

struct search {
    const struct object *library;
    int file;
    ElfW(Shdr) symbols;
    ElfW(Shdr) names;
    bool is_ambiguous;
    /* Set for the address of every method in the tables, so that most symbols take one look. */
    bool may_be_method[FILTER_SIZE];
};

static bool read_at(const struct search *search, void *buffer, size_t bytes, uint64_t offset)
{
    return pread(search->file, buffer, bytes, (off_t)offset) == (ssize_t)bytes;
}

static bool find_symbol_table(struct search *search)
{
    ElfW(Ehdr) header;
    size_t each = sizeof(ElfW(Shdr));
    size_t count = read_at(search, &header, sizeof header, 0) ? header.e_shnum : 0;
    for (size_t at = 0; at < count; at++) {
        if (read_at(search, &search->symbols, each, header.e_shoff + at * each) &&
            search->symbols.sh_type == SHT_SYMTAB) {
            return read_at(search, &search->names, each,
                           header.e_shoff + search->symbols.sh_link * each);
        }
    }
    return false;
}

static void read_name(const struct search *search, const ElfW(Sym) * symbol, char *name)
{
    ssize_t length = pread(search->file, name, LONGEST_NAME - 1,
                           (off_t)(search->names.sh_offset + symbol->st_name));
    name[length > 0 ? length : 0] = '\0';
}

static void each_symbol(struct search *search, int type,
                        void (*visit)(struct search *, const ElfW(Sym) *, void **address))
{
    ElfW(Sym) symbols[SYMBOLS_AT_ONCE];
    for (size_t done = 0; done < search->symbols.sh_size; done += sizeof symbols) {
        size_t left = search->symbols.sh_size - done;
        size_t bytes = left < sizeof symbols ? left : sizeof symbols;
        if (!read_at(search, symbols, bytes, search->symbols.sh_offset + done)) {
            return;
        }
        for (size_t at = 0; at < bytes / sizeof *symbols; at++) {
            if (ELF64_ST_TYPE(symbols[at].st_info) == type) {
                visit(search, &symbols[at],
                      (void **)(search->library->bias + symbols[at].st_value));
            }
        }
    }
}

static bool is_relocated_constant(const struct object *library, const ElfW(Sym) * symbol)
{
    for (size_t at = 0; at < library->segment_count; at++) {
        const ElfW(Phdr) *segment = &library->segments[at];
        if (segment->p_type == PT_GNU_RELRO) {
            return segment->p_vaddr <= symbol->st_value &&
                   symbol->st_value + symbol->st_size <= segment->p_vaddr + segment->p_memsz;
        }
    }
    return false;
}

static void look_for_table(struct search *search, const ElfW(Sym) * symbol, void **table)
{
    size_t size = symbol->st_size / sizeof *table - JAX_TABLE_HEADER_WORDS;
    if (size < 2 || size > JAX_MOST_METHODS || !is_relocated_constant(search->library, symbol) ||
        table[0]) {
        return;
    }
    char name[LONGEST_NAME];
    read_name(search, symbol, name);
    for (size_t class = 0; class < JAX_CLASS_COUNT; class ++) {
        const char *other = SYMBOLS[class][1];
        if (strcmp(name, SYMBOLS[class][0]) == 0 || (other && strcmp(name, other) == 0)) {
            jax_classes.tables[class] = table + JAX_TABLE_HEADER_WORDS;
            jax_classes.sizes[class] = size;
            for (size_t slot = 0; slot < size; slot++) {
                search->may_be_method[(uintptr_t)jax_classes.tables[class][slot] % FILTER_SIZE] = 1;
            }
        }
    }
}

static void look_for_method(struct search *search, const ElfW(Sym) * symbol, void **function)
{
    if (!search->may_be_method[(uintptr_t)function % FILTER_SIZE]) {
        return;
    }
    for (size_t method = 0; method < JAX_METHOD_COUNT; method++) {
        enum jax_class class = METHODS[method].class;
        for (size_t slot = 0; slot < jax_classes.sizes[class]; slot++) {
            if (jax_classes.tables[class][slot] != function) {
                continue;
            }
            char name[LONGEST_NAME];
            read_name(search, symbol, name);
            if (fnmatch(METHODS[method].pattern, name, FNM_EXTMATCH) == 0) {
                search->is_ambiguous |=
                    jax_classes.real[method] && jax_classes.slots[method] != slot;
                jax_classes.slots[method] = slot;
                jax_classes.real[method] = function;
            }
        }
    }
}

bool jax_find_classes(const struct object *library)
{
    struct search search = {library, open(library->path, O_RDONLY | O_CLOEXEC)};
    if (search.file < 0) {
        return false;
    }
    if (find_symbol_table(&search)) {
        each_symbol(&search, STT_OBJECT, look_for_table);
        each_symbol(&search, STT_FUNC, look_for_method);
    }
    close(search.file);
    bool is_complete = !search.is_ambiguous;
    for (size_t method = 0; method < JAX_METHOD_COUNT; method++) {
        is_complete = is_complete && jax_classes.real[method];
    }
    return is_complete;
}

void jax_hook(enum jax_method method, void *replacement)
{
    objects_overwrite(&jax_classes.tables[METHODS[method].class][jax_classes.slots[method]],
                      replacement);
}

void jax_copy_table(struct jax_table *copy, enum jax_class class)
{
    memcpy(copy, jax_classes.tables[class] - JAX_TABLE_HEADER_WORDS,
           (JAX_TABLE_HEADER_WORDS + jax_classes.sizes[class]) * sizeof(void *));
}
