#include "render/page.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "render/layout.h"
#include "support/memory.h"

#define MARKUP "<&"

/* The policy keeps the page from loading or sending anything. */
static const char HEAD[] =
    "<!doctype html>\n"
    "<html lang=\"en\">\n"
    "<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
    "script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; "
    "form-action 'none'\">\n"
    "<link rel=\"icon\" href=\"data:,\">\n";

/* Writes `text` with the characters that start markup as `escape`, a format for their code. */
static void write_inert(FILE *out, const char *text, const char *escape)
{
    while (*text) {
        text += fwrite(text, 1, strcspn(text, MARKUP), out);
        if (ferror(out)) {
            return;
        }
        if (*text) {
            fprintf(out, escape, *text++);
        }
    }
}

size_t page_bytes(const json_t *value)
{
    char *text = must(json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY));
    size_t bytes = 1;
    for (const char *at = text; *at; at++) {
        bytes += strchr(MARKUP, *at) ? strlen("\\u003c") : 1;
    }
    free(text);
    return bytes;
}

static void write_asset(FILE *out, const char *name)
{
    const struct page_asset *asset = page_assets;
    while (asset->name && strcmp(asset->name, name) != 0) {
        asset++;
    }
    assert(asset->name);
    const char *tag = strstr(name, ".css") ? "style" : "script";
    fprintf(out, "<%s>\n%s</%s>\n", tag, asset->text, tag);
}

void page_write(FILE *out, const char *title, const char *const *assets, const json_t *data)
{
    char *plain_title = layout_escape(title);
    fprintf(out, "%s<title>", HEAD);
    write_inert(out, plain_title, "&#%d;");
    fputs("</title>\n", out);
    free(plain_title);
    write_asset(out, "page.css");

    char *text = must(json_dumps(data, JSON_COMPACT | JSON_ENCODE_ANY));
    fputs("<body>\n<noscript>This page needs JavaScript.</noscript>\n"
          "<script type=\"application/json\" id=\"data\">",
          out);
    write_inert(out, text, "\\u%04x");
    fputs("</script>\n", out);
    free(text);

    write_asset(out, "page.js");
    for (; *assets; assets++) {
        write_asset(out, *assets);
    }
    fputs("</body>\n</html>\n", out);
}
