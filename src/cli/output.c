#include "cli/output.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "support/memory.h"
#include "watch/format.h"

static bool is_part_of_a_run(const char *path)
{
    char magic[sizeof FORMAT_MAGIC] = "";
    FILE *file = fopen(path, "re");
    if (!file) {
        return false;
    }
    bool is_read = fread(magic, sizeof magic - 1, 1, file);
    fclose(file);
    return is_read && (strcmp(magic, FORMAT_MAGIC) == 0 || strcmp(magic, WATCH_MAGIC) == 0);
}

static int fail(struct cli_output *output, int error)
{
    free(output->path);
    free(output->draft);
    return cli_fail("cannot write %s: %s", output->name, strerror(error));
}

int cli_output_open(struct cli_output *output, const char *name)
{
    *output = (struct cli_output){stdout, name};
    if (strcmp(name, "-") == 0 || strcmp(name, "/dev/stdout") == 0) {
        return CLI_OK;
    }
    struct stat status;
    bool exists = stat(name, &status) == 0;
    if (exists && !S_ISREG(status.st_mode)) {
        output->file = fopen(name, "we");
        return output->file ? CLI_OK : fail(output, errno);
    }
    if (exists && is_part_of_a_run(name)) {
        return cli_fail("%s is part of a run, and will not be overwritten", name);
    }
    /* Through a link, it is the target that is replaced. */
    output->path = exists ? realpath(name, NULL) : strdup(name);
    if (!output->path || (exists && access(name, W_OK) != 0)) {
        return fail(output, errno);
    }
    output->draft = must_format("%s.%d.part", output->path, getpid());
    output->file = fopen(output->draft, "wxe");
    if (!output->file) {
        return fail(output, errno);
    }
    if (exists) {
        fchmod(fileno(output->file), status.st_mode & ACCESSPERMS);
    }
    return CLI_OK;
}

int cli_output_close(struct cli_output *output)
{
    if (output->file == stdout) {
        return CLI_OK;
    }
    bool failed = ferror(output->file);
    if (fclose(output->file) != 0 || failed ||
        (output->draft && rename(output->draft, output->path) != 0)) {
        int error = errno;
        if (output->draft) {
            unlink(output->draft);
        }
        return fail(output, error);
    }
    free(output->path);
    free(output->draft);
    return CLI_OK;
}
