/* The commands of the memtally program, and what they share. */
#ifndef MEMTALLY_CLI_H
#define MEMTALLY_CLI_H

#include <getopt.h>
#include <stdbool.h>
#include <stddef.h>

enum { CLI_OK = 0, CLI_FAILED = 1, CLI_WRONG_USAGE = 2 };

/* To add one, define it in a file of its own, and list it here and in main.c. */
struct cli_command {
    const char *name;
    const char *summary;
    /* What follows the name in a usage line. */
    const char *arguments;
    /* The rest of --help: what it does, its options and examples. */
    const char *help;
    /* `arguments[0]` is the command's name. Returns the exit status. */
    int (*run)(int count, char **arguments);
};

extern const struct cli_command cli_run;
extern const struct cli_command cli_watch;
extern const struct cli_command cli_report;
extern const struct cli_command cli_ls;
extern const struct cli_command cli_ship;
extern const struct cli_command cli_fleet;
extern const struct cli_command cli_top;
extern const struct cli_command cli_diff;
extern const struct cli_command cli_export;
extern const struct cli_command cli_doctor;
extern const struct cli_command cli_completion;
extern const struct cli_command cli_complete;
extern const struct cli_command cli_manual;

/* NULL past the last. */
const struct cli_command *cli_command_at(size_t index);

/*
 * getopt_long, which itself answers -h, --help and wrong options, and then exits. Start `letters`
 * with + to stop at the first operand.
 */
int cli_next_option(int count, char **arguments, const char *letters, const struct option *options);

/* Each prints one escaped message to stderr, and returns the exit status to go with it. */
__attribute__((format(printf, 1, 2))) int cli_fail(const char *format, ...);
__attribute__((format(printf, 1, 2))) int cli_wrong_usage(const char *format, ...);
/* cli_fail for an `error` from the reader or the analysis, which it frees. */
int cli_fail_with(char *error);

/*
 * Prints what `run` says at the end, to stderr: the whole report after a bad end, and otherwise a
 * few lines unless `quiet`. Returns whether the run could be read.
 */
bool cli_print_closing(const char *run_path, bool quiet);

/* Parses a whole number that is not negative. */
bool cli_parse_count(const char *text, size_t *count);

#endif
