#include "render/layout.h"

#include <locale.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <wchar.h>

#include "record/format.h"
#include "support/memory.h"
#include "text/text.h"

enum { USUAL_WIDTH = 80, LEAST_WIDTH = 40, WIDEST_PARAGRAPH = 100, GUTTER = 2, NARROWEST_CUT = 8 };

#define ELLIPSIS "..."

struct layout layout_for(FILE *out)
{
    struct layout layout = {out, false, USUAL_WIDTH};
    struct winsize size;
    if (isatty(fileno(out))) {
        const char *refusal = getenv("NO_COLOR");
        const char *terminal = getenv("TERM");
        layout.colour = !(refusal && *refusal) && !(terminal && strcmp(terminal, "dumb") == 0);
        if (ioctl(fileno(out), TIOCGWINSZ, &size) == 0 && size.ws_col >= LEAST_WIDTH) {
            layout.width = size.ws_col;
        }
    }
    return layout;
}

char *layout_escape(const char *text)
{
    char *escaped;
    size_t size;
    FILE *out = must(open_memstream(&escaped, &size));
    text_write_escaped(out, text);
    fclose(out);
    return must(escaped);
}

__attribute__((format(printf, 1, 0))) static char *format_escaped(const char *format,
                                                                  va_list arguments)
{
    char *text = must_vformat(format, arguments);
    char *escaped = layout_escape(text);
    free(text);
    return escaped;
}

/* Steps over one character of escaped text, and returns the columns that it takes. */
static size_t step(const char **text)
{
    static locale_t utf8;
    if ((unsigned char)**text < 0x80) {
        ++*text;
        return 1;
    }
    if (!utf8) {
        utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    }
    /* Not with mbtowc, since a minimal image has no such locale. Each character then takes one. */
    const unsigned char *bytes = (const unsigned char *)*text;
    size_t length = 1;
    uint32_t character = 0;
    for (; length < 4 && (bytes[length] & 0xC0) == 0x80; length++) {
        character = character << 6 | (bytes[length] & 0x3FU);
    }
    character |= (*bytes & (0x7FU >> length)) << (6 * (length - 1));
    *text += length;
    locale_t previous = uselocale(utf8);
    int width = wcwidth((wchar_t)character);
    uselocale(previous);
    return width < 0 ? 1 : (size_t)width;
}

static size_t width_of(const char *text, const char *end)
{
    size_t width = 0;
    while (text != end && *text) {
        width += step(&text);
    }
    return width;
}

static void set_tone(const struct layout *layout, enum layout_tone tone, bool on)
{
    static const char *const codes[] = {"", "\033[1m", "\033[2m", "\033[33m", "\033[1;31m"};
    if (layout->colour && tone != LAYOUT_PLAIN) {
        fputs(on ? codes[tone] : "\033[0m", layout->out);
    }
}

/* Where a line of `room` columns ends. A word that is too long, such as a path, stays whole. */
static const char *line_end(const char *text, size_t room)
{
    const char *end = strchrnul(text, ' ');
    for (size_t width = width_of(text, end); *end;) {
        const char *next = strchrnul(end + 1, ' ');
        width += width_of(end, next);
        if (width > room) {
            break;
        }
        end = next;
    }
    return end;
}

void layout_paragraph(const struct layout *layout, enum layout_tone tone, const char *lead,
                      const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = format_escaped(format, arguments);
    va_end(arguments);
    size_t indent = strlen(lead);
    size_t room = (layout->width < WIDEST_PARAGRAPH ? layout->width : WIDEST_PARAGRAPH) - indent;
    for (const char *line = text; *line; line += strspn(line, " ")) {
        const char *end = line_end(line, room);
        set_tone(layout, tone, true);
        fprintf(layout->out, "%*s%.*s", (int)indent, line == text ? lead : "", (int)(end - line),
                line);
        set_tone(layout, tone, false);
        fputc('\n', layout->out);
        line = end;
    }
    free(text);
}

void layout_cell(struct layout_table *table, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    *APPEND(table->cells, table->cell_count) = format_escaped(format, arguments);
    va_end(arguments);
}

void layout_size_cell(struct layout_table *table, uint64_t bytes)
{
    char size[TEXT_SIZE_BYTES];
    layout_cell(table, "%s", bytes == FORMAT_UNKNOWN ? "?" : text_size(bytes, size));
}

static size_t larger(size_t first, size_t second)
{
    return first > second ? first : second;
}

/* Takes columns away from whichever has most to spare, until the table fits. */
static void fit_widths(const struct layout_table *table, size_t *widths, size_t room)
{
    size_t total = table->indent;
    for (size_t at = 0; at < table->column_count; at++) {
        const char *heading = table->columns[at].heading;
        if (widths[at]) {
            widths[at] = larger(widths[at], heading ? strlen(heading) : 0);
            total += widths[at] + GUTTER;
        }
    }
    for (; total > room + GUTTER; total--) {
        size_t *widest = NULL;
        ptrdiff_t most_to_spare = PTRDIFF_MIN;
        for (size_t at = 0; at < table->column_count; at++) {
            size_t least = table->columns[at].least_width;
            ptrdiff_t to_spare = (ptrdiff_t)widths[at] - (ptrdiff_t)least;
            if (least && widths[at] > NARROWEST_CUT && to_spare > most_to_spare) {
                most_to_spare = to_spare;
                widest = &widths[at];
            }
        }
        if (!widest) {
            return;
        }
        --*widest;
    }
}

/* Writes `text` in at most `room` columns, and returns how many it took. */
static size_t write_cut(FILE *out, const char *text, size_t room, bool keep_end)
{
    size_t width = width_of(text, NULL);
    if (width <= room) {
        fputs(text, out);
        return width;
    }
    room -= strlen(ELLIPSIS);
    if (keep_end) {
        while (width > room) {
            width -= step(&text);
        }
        fprintf(out, ELLIPSIS "%s", text);
    } else {
        const char *end = text;
        for (const char *next = text; width_of(text, (step(&next), next)) <= room;) {
            end = next;
        }
        width = width_of(text, end);
        fprintf(out, "%.*s" ELLIPSIS, (int)(end - text), text);
    }
    return width + strlen(ELLIPSIS);
}

/* NULL `cells` stands for the headings. Spaces are held back, so that no line ends in them. */
static void write_row(FILE *out, const struct layout_table *table, const size_t *widths,
                      char *const *cells)
{
    size_t spaces = table->indent;
    for (size_t at = 0; at < table->column_count; at++) {
        const struct layout_column *column = &table->columns[at];
        const char *text = cells ? cells[at] : column->heading;
        size_t room = widths[at];
        if (room && text && *text) {
            size_t width = width_of(text, NULL);
            size_t before = column->align_right && width < room ? room - width : 0;
            fprintf(out, "%*s", (int)(spaces + before), "");
            room -= before + write_cut(out, text, room, column->keep_end);
            spaces = 0;
        }
        spaces += widths[at] ? room + GUTTER : 0;
    }
}

void layout_table(const struct layout *layout, struct layout_table *table)
{
    size_t *widths = must_allocate(table->column_count, sizeof *widths);
    bool has_headings = false;
    for (size_t at = 0; at < table->cell_count; at++) {
        size_t column = at % table->column_count;
        widths[column] = larger(widths[column], width_of(table->cells[at], NULL));
        has_headings |= table->columns[column].heading != NULL;
    }
    fit_widths(table, widths, layout->width);
    if (has_headings) {
        set_tone(layout, LAYOUT_FAINT, true);
        write_row(layout->out, table, widths, NULL);
        set_tone(layout, LAYOUT_FAINT, false);
        fputc('\n', layout->out);
    }
    for (size_t at = 0; at < table->cell_count; at += table->column_count) {
        write_row(layout->out, table, widths, &table->cells[at]);
        fputc('\n', layout->out);
    }
    for (size_t at = 0; at < table->cell_count; at++) {
        free(table->cells[at]);
    }
    free(table->cells);
    free(widths);
    table->cells = NULL;
    table->cell_count = 0;
}
