#include "reader/symbols.h"

#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/memory.h"

struct binary {
    const char *path;
    const void *build_id;
    Dwfl *session;
    Dwfl_Module *module; /* NULL if the file has gone or changed */
};

struct known_name {
    size_t binary;
    uint64_t offset;
    struct symbols_name name;
};

struct symbols {
    struct binary *binaries;
    size_t binary_count;
    void *entries;
};

static bool matches_any(const char *text, const char *const *patterns, size_t count)
{
    for (size_t at = 0; text && at < count; at++) {
        if (fnmatch(patterns[at], text, 0) == 0) {
            return true;
        }
    }
    return false;
}

bool symbols_is_allocator(const char *object)
{
    static const char *const patterns[] = {"libc.so*",     "libc-2.*",     "libstdc++*",
                                           "libc++*",      "libjemalloc*", "libtcmalloc*",
                                           "libmimalloc*", "libmemtally*", "ld-linux*"};
    return object && matches_any(basename(object), patterns, COUNT_OF(patterns));
}

static bool is_library_file(const char *file)
{
    static const char *const patterns[] = {"/usr/include/*", "*/include/c++/*", "/rustc/*"};
    return matches_any(file, patterns, COUNT_OF(patterns));
}

/* By mangled name: the namespaces std and __gnu_cxx, operator new, and the usual C wrappers. */
static bool is_library_function(const char *symbol)
{
    static const char *const patterns[] = {"_ZNSt*",   "_ZNKSt*", "_ZSt*",       "_ZN9__gnu_cxx*",
                                           "_Zn[wa]*", "x*alloc", "*_[mc]alloc", "*_realloc"};
    /* A compiler's copy of a function has a suffix: xmalloc.constprop.0. */
    char *name = symbol ? must(strndup(symbol, strcspn(symbol, "."))) : NULL;
    bool matches = matches_any(name, patterns, COUNT_OF(patterns));
    free(name);
    return matches;
}

static Dwfl_Module *open_module(struct binary *binary, size_t build_id_bytes)
{
    static const Dwfl_Callbacks callbacks = {.find_elf = dwfl_build_id_find_elf,
                                             .find_debuginfo = dwfl_standard_find_debuginfo};
    /* Or libdw would send build ids to a server, and wait for it. */
    unsetenv("DEBUGINFOD_URLS");
    struct stat status;
    if (!build_id_bytes || stat(binary->path, &status) != 0 || !S_ISREG(status.st_mode)) {
        return NULL;
    }
    binary->session = must(dwfl_begin(&callbacks));
    Dwfl_Module *module = dwfl_report_elf(binary->session, binary->path, binary->path, -1, 0, true);
    dwfl_report_end(binary->session, NULL, NULL);
    const unsigned char *found;
    GElf_Addr address;
    bool is_same = module &&
                   dwfl_module_build_id(module, &found, &address) == (int)build_id_bytes &&
                   memcmp(found, binary->build_id, build_id_bytes) == 0;
    return is_same ? module : NULL;
}

static size_t find_binary(struct symbols *symbols, const char *path, const void *build_id,
                          size_t build_id_bytes)
{
    for (size_t at = 0; at < symbols->binary_count; at++) {
        if (symbols->binaries[at].path == path && symbols->binaries[at].build_id == build_id) {
            return at;
        }
    }
    struct binary *binary = APPEND(symbols->binaries, symbols->binary_count);
    *binary = (struct binary){path, build_id};
    binary->module = open_module(binary, build_id_bytes);
    return symbols->binary_count - 1;
}

/* The demangler is the C++ library's, which is loaded only once a C++ name turns up. */
static char *demangle(const char *symbol)
{
    static char *(*demangler)(const char *, char *, size_t *, int *);
    if (strncmp(symbol, "_Z", 2) != 0) {
        return must(strdup(symbol));
    }
    if (!demangler) {
        void *library = dlopen("libstdc++.so.6", RTLD_LAZY);
        *(void **)&demangler = library ? dlsym(library, "__cxa_demangle") : NULL;
    }
    char *name = demangler ? demangler(symbol, NULL, NULL, &(int){0}) : NULL;
    return name ? name : must(strdup(symbol));
}

static Dwarf_Word number_of(Dwarf_Die *entry, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word number = 0;
    dwarf_formudata(dwarf_attr(entry, name, &attribute), &number);
    return number;
}

/* Moves a line that is in an inlined library header out to the call that the user wrote. */
static void leave_inlined_code(Dwarf_Die *unit, Dwarf_Addr address, const char **file, int *line)
{
    Dwarf_Die *innermost = NULL;
    Dwarf_Die *scopes = NULL;
    Dwarf_Files *files;
    int count = 0;
    if (dwarf_getsrcfiles(unit, &files, NULL) == 0 &&
        dwarf_getscopes(unit, address, &innermost) > 0) {
        count = dwarf_getscopes_die(innermost, &scopes);
    }
    for (int at = 0; at < count && is_library_file(*file); at++) {
        if (dwarf_tag(&scopes[at]) == DW_TAG_inlined_subroutine) {
            *file = dwarf_filesrc(files, number_of(&scopes[at], DW_AT_call_file), NULL, NULL);
            *line = (int)number_of(&scopes[at], DW_AT_call_line);
        }
    }
    free(innermost);
    free(scopes);
}

static void find_line(Dwfl_Module *module, Dwarf_Addr address, struct symbols_name *name)
{
    Dwfl_Line *row = dwfl_module_getsrc(module, address);
    int line = 0;
    const char *file = row ? dwfl_lineinfo(row, NULL, &line, NULL, NULL, NULL) : NULL;
    Dwarf_Addr bias;
    Dwarf_Die *unit = is_library_file(file) ? dwfl_module_addrdie(module, address, &bias) : NULL;
    if (unit) {
        leave_inlined_code(unit, address - bias, &file, &line);
    }
    if (file) {
        const char *folder = *file == '/' ? NULL : dwfl_line_comp_dir(row);
        name->file = folder ? must_format("%s/%s", folder, file) : must(strdup(file));
        name->line = (uint32_t)line;
    }
}

static struct symbols_name look_up(const struct binary *binary, uint64_t offset)
{
    struct symbols_name name = {0};
    const char *symbol = NULL;
    if (binary->module) {
        /* A return address is just past its call, and may be on the next line. */
        GElf_Off within;
        GElf_Sym found;
        symbol =
            dwfl_module_addrinfo(binary->module, offset - 1, &within, &found, NULL, NULL, NULL);
        symbol = symbol && within < found.st_size ? symbol : NULL;
        find_line(binary->module, offset - 1, &name);
    }
    name.function =
        symbol ? demangle(symbol) : must_format("%s+0x%" PRIx64, basename(binary->path), offset);
    name.is_library_code = is_library_file(name.file) || is_library_function(symbol);
    return name;
}

static int by_address(const void *left, const void *right)
{
    const struct known_name *first = left;
    const struct known_name *second = right;
    if (first->binary != second->binary) {
        return first->binary < second->binary ? -1 : 1;
    }
    return (first->offset > second->offset) - (first->offset < second->offset);
}

struct symbols_name symbols_find(struct symbols **symbols, const char *object, const void *build_id,
                                 size_t build_id_bytes, uint64_t offset)
{
    if (!object) {
        return (struct symbols_name){.is_library_code = true};
    }
    if (!*symbols) {
        *symbols = must_allocate(1, sizeof **symbols);
    }
    struct known_name key = {find_binary(*symbols, object, build_id, build_id_bytes), offset};
    struct known_name **entry = must(tsearch(&key, &(*symbols)->entries, by_address));
    if (*entry == &key) {
        key.name = look_up(&(*symbols)->binaries[key.binary], offset);
        *entry = memcpy(must_allocate(1, sizeof key), &key, sizeof key);
    }
    return (*entry)->name;
}

static void free_entry(void *memory)
{
    struct known_name *entry = memory;
    free((void *)entry->name.function);
    free((void *)entry->name.file);
    free(entry);
}

void symbols_free(struct symbols *symbols)
{
    if (!symbols) {
        return;
    }
    for (size_t at = 0; at < symbols->binary_count; at++) {
        dwfl_end(symbols->binaries[at].session);
    }
    tdestroy(symbols->entries, free_entry);
    free(symbols->binaries);
    free(symbols);
}
