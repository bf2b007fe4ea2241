/*
 * Ships a file of JSON Lines. Its cursor has the offset, number and hash of the last line that was
 * shipped, so a file that has grown is taken up from there and one that was replaced starts over.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "fleet/lines.h"
#include "fleet/parse.h"
#include "fleet/shipper.h"
#include "support/memory.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

/* A file that changed this recently may be in the middle of a line. */
enum { WRITING_SECONDS = 60, LINES_BETWEEN_DRAWS = 1024 };
/* Past either of these with no event, a file is taken to be something else. */
enum { MOST_IDLE_LINES = 100000, MOST_IDLE_MIB = 16 };

struct upload {
    struct shipper *shipper;
    const char *path;
    const char *shown;
    int64_t line_number;
    struct cursor cursor;
    /* Since the last event. */
    int64_t idle_lines;
    size_t idle_bytes;
    bool may_be_growing;
    bool is_unfinished;
    /* Last, since its buffer need not be zeroed. */
    struct lines lines;
};

static int64_t hash_line(const struct lines *lines)
{
    return (int64_t)hash_text(0, lines->text, lines->length);
}

static void add_receipt(struct upload *upload)
{
    if (upload->path) {
        shipper_add_receipt(upload->shipper,
                            (struct receipt){(char *)upload->path, 0, upload->cursor});
    }
}

/* What separates events where uploads were joined together, or written as a list. */
static const char *skip_filler(const char *at)
{
    at += strspn(at, " \t,\x1A\x1E");
    size_t mark_length = strlen(BYTE_ORDER_MARK);
    return strncmp(at, BYTE_ORDER_MARK, mark_length) == 0 ? skip_filler(at + mark_length) : at;
}

static bool ship_line(struct upload *upload, struct fleet_error *error)
{
    struct shipper *shipper = upload->shipper;
    const char *end = upload->lines.text + upload->lines.length;
    if (upload->lines.is_too_long) {
        return fleet_fail(error, "the line is longer than %d bytes", MEMBERS_LINE_BYTES);
    }
    for (const char *at = upload->lines.text; (at = skip_filler(at)) < end;) {
        size_t taken = parse_event(shipper->parser, at, (size_t)(end - at), error);
        if (!taken) {
            return false;
        }
        if (shipper_is_full(shipper)) {
            add_receipt(upload);
        }
        if (shipper->parser->is_logged) {
            shipper_add(shipper, &shipper->parser->event);
        }
        upload->idle_lines = 0;
        upload->idle_bytes = 0;
        at += taken;
    }
    return true;
}

/* Every line of such a file would fail, with a message that hides the cause. */
static bool is_utf16(const struct lines *lines)
{
    return strncmp(lines->text, "\xFF\xFE", 2) == 0 || strncmp(lines->text, "\xFE\xFF", 2) == 0 ||
           (lines->length > 1 &&
            (memcmp(lines->text, "{\0", 2) == 0 || memcmp(lines->text, "\0{", 2) == 0));
}

/* Unlike a bad line, this is told however many complaints came before. */
__attribute__((format(printf, 2, 3))) static void abandon(struct upload *upload, const char *format,
                                                          ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *cause = must_vformat(format, arguments);
    va_end(arguments);
    upload->shipper->bad_inputs++;
    progress_erase(&upload->shipper->progress);
    upload->shipper->warn("cannot read %s past line %" PRId64 ": %s", upload->shown,
                          upload->line_number, cause);
    free(cause);
}

static void ship_lines(struct upload *upload)
{
    struct shipper *shipper = upload->shipper;
    struct lines *lines = &upload->lines;
    struct fleet_error error;
    while (!shipper->failed && lines_next(lines)) {
        if (++upload->line_number == 1 && is_utf16(lines)) {
            shipper_reject(shipper, "%s is in UTF-16; save it as UTF-8", upload->shown);
            return;
        }
        upload->idle_lines++;
        upload->idle_bytes += lines->length;
        if (!ship_line(upload, &error)) {
            upload->is_unfinished = upload->may_be_growing && !lines->has_ending;
            if (!upload->is_unfinished) {
                shipper_reject(shipper, "%s, line %" PRId64 ": %s", upload->shown,
                               upload->line_number, error.text);
            }
        }
        if (lines->has_ending) {
            upload->cursor = (struct cursor){lines->offset, upload->line_number, hash_line(lines)};
        }
        if (upload->idle_lines == MOST_IDLE_LINES || upload->idle_bytes > MOST_IDLE_MIB << 20) {
            abandon(upload, "%" PRId64 " lines in a row hold no event", upload->idle_lines);
            return;
        }
        if (upload->line_number % LINES_BETWEEN_DRAWS == 0) {
            progress_show(&shipper->progress, (uint64_t)gzoffset(lines->file),
                          shipper->sent_events);
        }
    }
    if (lines->is_endless) {
        abandon(upload, "the next goes on for more than %d MiB", LINES_SKIPPED_MIB);
        return;
    }
    int code;
    gzerror(lines->file, &code);
    upload->is_unfinished |= code == Z_ERRNO || (code == Z_BUF_ERROR && upload->may_be_growing);
    if (code != Z_OK && (code == Z_ERRNO || !upload->is_unfinished)) {
        abandon(upload, "%s",
                code == Z_ERRNO ? strerror(errno) : "its gzip data is cut short or damaged");
    }
}

static void resume(struct upload *upload, struct cursor saved)
{
    struct lines *lines = &upload->lines;
    if (!saved.count) {
        return;
    }
    lines_seek(lines, saved.position);
    bool matches = lines_next(lines) && lines->has_ending && hash_line(lines) == saved.check;
    /* A file that has changed without growing was edited, perhaps to mend a line. */
    if (matches && (lines->start < lines->end || !gzeof(lines->file))) {
        upload->cursor = (struct cursor){saved.position, saved.count, saved.check};
        upload->line_number = saved.count;
    } else {
        gzclearerr(lines->file);
        lines_seek(lines, 0);
    }
}

static int64_t stamp_of(const struct stat *facts)
{
    uint64_t changed =
        hash_number((uint64_t)facts->st_ctim.tv_sec, (uint64_t)facts->st_ctim.tv_nsec);
    return (int64_t)hash_number(changed, (uint64_t)facts->st_size) | 1;
}

void upload_ship(struct shipper *shipper, const char *path, const char *shown)
{
    struct stat facts = {0};
    bool is_regular = path && stat(path, &facts) == 0 && S_ISREG(facts.st_mode);
    struct cursor saved = is_regular ? cursors_get(shipper->cursors, path, 0) : (struct cursor){0};
    if (saved.stamp == stamp_of(&facts)) {
        return;
    }
    gzFile file = path ? gzopen(path, "rbe") : gzdopen(dup(STDIN_FILENO), "rb");
    if (!file) {
        shipper_reject(shipper, "cannot open %s: %s", shown, strerror(errno));
        return;
    }
    if (!shipper->parser) {
        shipper->parser = must_allocate(1, sizeof *shipper->parser);
    }
    struct upload *upload = must(malloc(sizeof *upload));
    memset(upload, 0, offsetof(struct upload, lines.buffer));
    upload->shipper = shipper;
    upload->path = is_regular ? path : NULL;
    upload->shown = shown;
    upload->lines.file = file;
    upload->may_be_growing = shipper->follows && time(NULL) - facts.st_mtime < WRITING_SECONDS;
    resume(upload, saved);
    ship_lines(upload);
    upload->cursor.stamp = upload->is_unfinished ? 0 : stamp_of(&facts);
    add_receipt(upload);
    gzclose(file);
    free(upload);
}

void upload_forget(struct shipper *shipper)
{
    if (shipper->parser) {
        parser_clear(shipper->parser);
        free(shipper->parser);
    }
}
