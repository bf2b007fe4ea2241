#include <inttypes.h>
#include <stdbool.h>

#include "text/text.h"

const char *text_size(uint64_t bytes, char buffer[TEXT_SIZE_BYTES])
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    unsigned unit = 0;
    double value = (double)bytes;
    for (; value >= 1023.5; unit++) {
        value /= 1024;
    }
    /* By hand, since %f follows the watched program's locale. */
    unsigned tenths = (unsigned)(value * 10 + 0.5);
    if (unit && tenths < 1000) {
        snprintf(buffer, TEXT_SIZE_BYTES, "%u.%u %s", tenths / 10, tenths % 10, units[unit]);
    } else {
        snprintf(buffer, TEXT_SIZE_BYTES, "%u %s", (unsigned)(value + 0.5), units[unit]);
    }
    return buffer;
}

void text_write_type(FILE *out, const char *dtype, const int64_t *shape, size_t rank)
{
    text_write_escaped(out, dtype ? dtype : "untyped");
    if (shape) {
        fputs(" [", out);
        for (size_t at = 0; at < rank; at++) {
            fprintf(out, "%s%" PRId64, at ? ", " : "", shape[at]);
        }
        fputc(']', out);
    }
}

/* mbrtowc would depend on the locale. */
unsigned text_decode(const unsigned char *text, uint32_t *code)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (*text < 0x80) {
        *code = *text;
        return 1;
    }
    unsigned length = (unsigned)__builtin_clz(~((uint32_t)*text << 24));
    if (length < 2 || length > 4) {
        return 0;
    }
    *code = *text & (0x7FU >> length);
    for (unsigned at = 1; at < length; at++) {
        if ((text[at] & 0xC0) != 0x80) {
            return 0;
        }
        *code = *code << 6 | (text[at] & 0x3F);
    }
    bool is_surrogate = *code >= 0xD800 && *code <= 0xDFFF;
    return *code < smallest[length] || *code > 0x10FFFF || is_surrogate ? 0 : length;
}

static bool steers_terminal(uint32_t code)
{
    return code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
           (code >= 0x2066 && code <= 0x2069);
}

void text_write_escaped(FILE *out, const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        uint32_t code;
        unsigned length = text_decode(at, &code);
        if (!length) {
            fprintf(out, "\\x%02x", *at++);
            continue;
        }
        if (steers_terminal(code)) {
            fprintf(out, code < 0x80 ? "\\x%02" PRIx32 : "\\u%04" PRIx32, code);
        } else {
            fwrite(at, 1, length, out);
        }
        at += length;
    }
}
