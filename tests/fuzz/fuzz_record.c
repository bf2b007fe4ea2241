/* A libFuzzer target: any bytes as a record, through the analysis and both renderers. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "render/json.h"
#include "render/text.h"
#include "support/memory.h"

/* A run of one record, mapped as a file would be, since closing the run unmaps it. */
static struct reader_run *run_of(const uint8_t *data, size_t size)
{
    struct reader_run *run = must_allocate(1, sizeof *run);
    struct reader_file *file = must_allocate(1, sizeof *file);
    run->id = run->path = must(strdup("run"));
    file->path = must(strdup("run/1-1.record"));
    *APPEND(run->files, run->file_count) = file;
    void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    reader_open(&file->record, memcpy(copy, data, size), size, false);
    return run;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static FILE *out;
    out = out ? out : must(fopen("/dev/null", "w"));
    for (unsigned at = ANALYSIS_AT_DEFAULT; size && at <= ANALYSIS_AT_FAILURE; at++) {
        char *error;
        struct analysis_options options = {.at = at, .fold_indices = at % 2};
        struct analysis *analysis = analysis_of(run_of(data, size), &options, &error);
        if (!analysis) {
            free(error);
            break;
        }
        render_text(out, analysis);
        render_json(out, analysis);
        analysis_free(analysis);
    }
    return 0;
}
