#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "memtally.h"
#include "support/memory.h"
#include "text/text.h"

static const struct cli_command *const COMMANDS[] = {
    &cli_run,  &cli_watch,  &cli_report, &cli_ls,         &cli_ship,     &cli_fleet,  &cli_top,
    &cli_diff, &cli_export, &cli_doctor, &cli_completion, &cli_complete, &cli_manual,
};

static const struct cli_command *current;

const struct cli_command *cli_command_at(size_t index)
{
    return index < COUNT_OF(COMMANDS) ? COMMANDS[index] : NULL;
}

__attribute__((format(printf, 1, 0))) static void complain(const char *format, va_list arguments)
{
    char *message = must_vformat(format, arguments);
    fputs("memtally: ", stderr);
    text_write_escaped(stderr, message);
    free(message);
}

int cli_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    complain(format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    return CLI_FAILED;
}

int cli_fail_with(char *error)
{
    cli_fail("%s", error);
    free(error);
    return CLI_FAILED;
}

int cli_wrong_usage(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    complain(format, arguments);
    va_end(arguments);
    fprintf(stderr, "; see `memtally %s%s--help`\n", current ? current->name : "",
            current ? " " : "");
    return CLI_WRONG_USAGE;
}

bool cli_parse_count(const char *text, size_t *count)
{
    char *end;
    errno = 0;
    *count = strtoul(text, &end, 10);
    return *text >= '0' && *text <= '9' && !*end && !errno;
}

static void print_command_help(const struct cli_command *command)
{
    printf("Usage: memtally %s%s%s\n\n%s", command->name, *command->arguments ? " " : "",
           command->arguments, command->help);
}

int cli_next_option(int count, char **arguments, const char *letters, const struct option *options)
{
    /* A leading colon tells a missing value from an unknown option. */
    bool stops = *letters == '+';
    char *quiet_letters = must_format("%s:%s", stops ? "+" : "", letters + stops);
    int option = getopt_long(count, arguments, quiet_letters, options, NULL);
    free(quiet_letters);
    const char *word = arguments[optind - 1];
    if (option == ':') {
        exit(cli_wrong_usage("%s needs a value", word));
    }
    if (option != '?') {
        return option;
    }
    bool is_long = strncmp(word, "--", 2) == 0;
    if (is_long ? strcmp(word, "--help") == 0 : optopt == 'h') {
        print_command_help(current);
        exit(CLI_OK);
    }
    exit(is_long ? cli_wrong_usage("unknown option %s", word)
                 : cli_wrong_usage("unknown option -%c", optopt));
}

static void print_help(FILE *out)
{
    fputs("Usage: memtally COMMAND [ARG...]\n\n"
          "Memory accounting for ML programs that survives a kill.\n\nCommands:\n",
          out);
    for (size_t at = 0; at < COUNT_OF(COMMANDS); at++) {
        if (COMMANDS[at]->summary) {
            fprintf(out, "  %-11s %s\n", COMMANDS[at]->name, COMMANDS[at]->summary);
        }
    }
    fputs("\nExample:\n  memtally run -- python train.py\n\n"
          "`memtally COMMAND --help` says more.\n",
          out);
}

static const struct cli_command *find_command(const char *name)
{
    for (size_t at = 0; at < COUNT_OF(COMMANDS); at++) {
        if (strcmp(COMMANDS[at]->name, name) == 0) {
            return COMMANDS[at];
        }
    }
    return NULL;
}

static int dispatch(int count, char **arguments)
{
    if (count < 2) {
        print_help(stderr);
        return CLI_WRONG_USAGE;
    }
    const char *word = arguments[1];
    if (strcmp(word, "--version") == 0) {
        puts("memtally " MEMTALLY_VERSION);
        return CLI_OK;
    }
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
        const struct cli_command *topic = count > 2 ? find_command(arguments[2]) : NULL;
        if (topic) {
            print_command_help(topic);
        } else {
            print_help(stdout);
        }
        return CLI_OK;
    }
    current = find_command(word);
    return current ? current->run(count - 1, arguments + 1)
                   : cli_wrong_usage("unknown command '%s'", word);
}

int main(int count, char **arguments)
{
    int status = dispatch(count, arguments);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        return cli_fail("cannot write the output: %s", strerror(errno));
    }
    return status;
}
