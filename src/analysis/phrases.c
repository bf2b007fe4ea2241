#include "analysis/phrases.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "reader/memory.h"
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
