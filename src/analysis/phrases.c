#include "analysis/phrases.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/memory.h"
#include "text/text.h"

char *phrase_place(const struct analysis_place *place)
{
    if (place->file && place->line) {
        return must_format("%s:%" PRIu32, basename(place->file), place->line);
    }
    if (place->file) {
        return must(strdup(basename(place->file)));
    }
    /* A C++ function's parameters would crowd out its name. */
    const char *function = place->function ? place->function : "";
    return must(strndup(function, *function ? 1 + strcspn(function + 1, "(") : 0));
}

char *phrase_type(const struct analysis_type *type)
{
    char *text;
    size_t size;
    FILE *out = must(open_memstream(&text, &size));
    text_write_type(out, type->dtype, type->shape, type->rank);
    fclose(out);
    return must(text);
}

char *phrase_signal(int number)
{
    const char *name = sigabbrev_np(number);
    return name ? must_format("SIG%s", name) : must_format("signal %d", number);
}

const char *phrase_duration(uint64_t nanoseconds, char buffer[PHRASE_DURATION_BYTES])
{
    uint64_t milliseconds = nanoseconds / 1000000;
    uint64_t seconds = milliseconds / 1000;
    if (!seconds) {
        snprintf(buffer, PHRASE_DURATION_BYTES, "%" PRIu64 " ms", milliseconds);
    } else if (seconds < 60) {
        snprintf(buffer, PHRASE_DURATION_BYTES, "%" PRIu64 ".%" PRIu64 " s", seconds,
                 milliseconds / 100 % 10);
    } else if (seconds < 3600) {
        snprintf(buffer, PHRASE_DURATION_BYTES, "%" PRIu64 " min %" PRIu64 " s", seconds / 60,
                 seconds % 60);
    } else {
        snprintf(buffer, PHRASE_DURATION_BYTES, "%" PRIu64 " h %" PRIu64 " min", seconds / 3600,
                 seconds / 60 % 60);
    }
    return buffer;
}

void phrase_append(char **text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *more = must_vformat(format, arguments);
    va_end(arguments);
    char *joined = must_format("%s%s", *text, more);
    free(more);
    free(*text);
    *text = joined;
}
