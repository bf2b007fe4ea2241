/* What the commands that show or write a run share. */
#ifndef MEMTALLY_CLI_OUTPUT_H
#define MEMTALLY_CLI_OUTPUT_H

#include <stdio.h>

#include "analysis/analysis.h"

/* The value of --at. Exits if it is wrong. */
enum analysis_moment cli_moment(const char *text);
/* Does `report --html NAME`, and returns the exit status. */
int cli_write_html(const char *run, struct analysis_options options, const char *name);

/* A file that appears whole or not at all, so that a reader such as a scraper never sees half. */
struct cli_output {
    FILE *file;
    const char *name;
    /* NULL for what is written in place: "-", which is stdout, a pipe or a device. */
    char *path;
    char *draft;
};

/* Each returns an exit status, having said what is wrong. */
int cli_output_open(struct cli_output *output, const char *name);
int cli_output_close(struct cli_output *output);

#endif
