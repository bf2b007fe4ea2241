/* Paragraphs and tables that fit a terminal. All text that passes through here is escaped. */
#ifndef MEMTALLY_RENDER_LAYOUT_H
#define MEMTALLY_RENDER_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

enum layout_tone { LAYOUT_PLAIN, LAYOUT_STRONG, LAYOUT_FAINT, LAYOUT_WARNING, LAYOUT_ALARM };

struct layout {
    FILE *out;
    bool colour;
    size_t width;
};

/* A terminal gets its own width, and colour unless NO_COLOR is set. Anything else gets 80. */
struct layout layout_for(FILE *out);

/* Writes a wrapped paragraph. `lead` comes before its first line, and the others line up. */
__attribute__((format(printf, 4, 5))) void layout_paragraph(const struct layout *layout,
                                                            enum layout_tone tone, const char *lead,
                                                            const char *format, ...);

struct layout_column {
    const char *heading; /* with none in any column, there is no row of headings */
    bool align_right;
    /* In a table that is too wide, cells are cut below this only when all are. 0: never cut. */
    size_t least_width;
    /* Cuts the start of a cell and not its end. */
    bool keep_end;
};

/* Set `columns`, `column_count` and `indent`, then add the cells row by row. */
struct layout_table {
    const struct layout_column *columns;
    size_t column_count;
    size_t indent;
    char **cells;
    size_t cell_count;
};

__attribute__((format(printf, 2, 3))) void layout_cell(struct layout_table *table,
                                                       const char *format, ...);
/* A cell with a size, or "?" for FORMAT_UNKNOWN. */
void layout_size_cell(struct layout_table *table, uint64_t bytes);
/* Writes the table without its empty columns, and frees its cells. */
void layout_table(const struct layout *layout, struct layout_table *table);

/* A copy that is safe for a terminal, which the caller frees. */
char *layout_escape(const char *text);

#endif
