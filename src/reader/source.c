#include "reader/source.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "support/memory.h"

enum { LARGEST_SOURCE_BYTES = 16 << 20 };

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

static bool is_source_name(const char *path)
{
    static const char *const suffixes[] = {".py",  ".pyw", ".pyx", ".jl",  ".js",  ".mjs",
                                           ".cjs", ".jsx", ".ts",  ".mts", ".cts", ".tsx",
                                           ".c",   ".h",   ".cc",  ".cpp", ".cxx", ".hh",
                                           ".hpp", ".cu",  ".cuh", ".rs",  ".go",  ".zig"};
    const char *suffix = strrchr(path, '.');
    for (size_t at = 0; suffix && at < COUNT_OF(suffixes); at++) {
        if (strcmp(suffix, suffixes[at]) == 0) {
            return true;
        }
    }
    return false;
}

/* Lines end in LF, CRLF or CR alone, as they do for Python and for compilers. */
static bool copy_line(const char *text, uint32_t line, char copy[SOURCE_LINE_BYTES])
{
    if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0) {
        text += strlen(BYTE_ORDER_MARK);
    }
    for (uint32_t number = 1; number < line && *text; number++) {
        text += strcspn(text, "\r\n");
        text += *text == '\r';
        text += *text == '\n';
    }
    const char *start = text + strspn(text, " \t");
    snprintf(copy, SOURCE_LINE_BYTES, "%.*s", (int)strcspn(start, "\r\n"), start);
    for (char *tab = copy; (tab = strchr(tab, '\t'));) {
        *tab = ' ';
    }
    return *text != '\0';
}

static enum source_state read_file(const char *path, uint64_t run_ns, uint32_t line,
                                   char copy[SOURCE_LINE_BYTES])
{
    struct stat status;
    if (!is_source_name(path) || stat(path, &status) != 0 || !S_ISREG(status.st_mode) ||
        status.st_size > LARGEST_SOURCE_BYTES) {
        return SOURCE_WITHHELD;
    }
    if ((uint64_t)status.st_mtim.tv_sec * 1000000000U + (uint64_t)status.st_mtim.tv_nsec > run_ns) {
        return SOURCE_CHANGED;
    }
    FILE *file = fopen(path, "re");
    if (!file) {
        return SOURCE_WITHHELD;
    }
    char *text = must_allocate((size_t)status.st_size + 1, 1);
    size_t length = fread(text, 1, (size_t)status.st_size, file);
    fclose(file);
    enum source_state state = SOURCE_WITHHELD;
    if (strlen(text) == length) {
        state = copy_line(text, line, copy) ? SOURCE_FOUND : SOURCE_CHANGED;
    }
    free(text);
    return state;
}

struct source_line source_read_line(const struct format_identity *identity,
                                    const struct source_cell *cells, const char *file,
                                    uint32_t line)
{
    struct source_line result = {SOURCE_WITHHELD};
    for (; file && line && cells && cells->name; cells++) {
        if (strcmp(cells->name, file) == 0) {
            result.state =
                copy_line(cells->text, line, result.text) ? SOURCE_FOUND : SOURCE_CHANGED;
            return result;
        }
    }
    if (!file || !line || !is_source_name(file) || strstr(file, "://")) {
        return result;
    }
    char *path = must_format("%s/%s", *file == '/' ? "" : identity->directory, file);
    char *real_path = realpath(path, NULL);
    if (real_path) {
        result.state = read_file(real_path, identity->wall_ns, line, result.text);
    } else if (errno == ENOENT || errno == ENOTDIR) {
        result.state = strstr(file, "/ipykernel_") ? SOURCE_IN_NOTEBOOK : SOURCE_GONE;
    }
    free(real_path);
    free(path);
    return result;
}

const char *source_describe(const struct source_line *line)
{
    if (line->state == SOURCE_GONE) {
        return "(the file has gone)";
    }
    if (line->state == SOURCE_IN_NOTEBOOK) {
        return "(a notebook's cell, which memtally.report() there can quote)";
    }
    return line->state == SOURCE_CHANGED ? "(the file has changed since the run began)"
                                         : line->text;
}
