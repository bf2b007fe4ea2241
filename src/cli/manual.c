/* The manual page, made from each command's help so that the two cannot disagree. */
#include <stdio.h>
#include <string.h>

#include "cli/cli.h"
#include "memtally.h"

static const char OPENING[] =
    ".TH MEMTALLY 1 \"\" \"memtally " MEMTALLY_VERSION "\" \"User Commands\"\n"
    ".SH NAME\n"
    "memtally \\- memory accounting for ML programs that survives a kill\n"
    ".SH SYNOPSIS\n"
    ".B memtally\n"
    ".I command\n"
    ".RI [ argument ...]\n"
    ".SH DESCRIPTION\n"
    "memtally keeps a table of a program's live arrays and large blocks, with their\n"
    "types and source lines, in a mapped file.\n"
    "The kernel keeps that file when the program is killed, so a report can be made\n"
    "while it runs or after it has died.\n"
    ".PP\n"
    "A run is one command with all its processes.\n"
    "RUN is its id or the start of one, a path, or a live pid.\n"
    "Left out, it is the newest run.\n"
    ".SH COMMANDS\n";

static const char CLOSING[] =
    ".SH ENVIRONMENT\n"
    ".TP\n"
    ".B MEMTALLY_DIR\n"
    "Where runs are kept.\n"
    "The default is $XDG_STATE_HOME/memtally, or else \\(ti/.local/state/memtally.\n"
    ".TP\n"
    ".B NO_COLOR\n"
    "Turns colour off.\n"
    ".SH EXIT STATUS\n"
    ".B memtally run\n"
    "ends as its command did.\n"
    "The other commands exit with 0, with 1 on failure, and with 2 on wrong usage.\n";

/* Writes up to the end of the line, in a form that can be copied into a shell. */
static void write_literally(const char *text)
{
    static const char special[] = "\\-'`~^";
    static const char *const escapes[] = {"\\e", "\\-", "\\(aq", "\\(ga", "\\(ti", "\\(ha"};
    fputs("\\&", stdout);
    for (; *text && *text != '\n'; text++) {
        const char *found = strchr(special, *text);
        if (found) {
            fputs(escapes[found - special], stdout);
        } else {
            putchar(*text);
        }
    }
    putchar('\n');
}

/* Prose is filled, and indented lines keep their layout. */
static void write_help(const char *help)
{
    bool is_indented = false;
    for (const char *line = help; *line;) {
        size_t length = strcspn(line, "\n");
        if ((*line == ' ') != is_indented) {
            is_indented = !is_indented;
            puts(is_indented ? ".nf" : ".fi");
        }
        if (length) {
            write_literally(line);
        } else {
            puts(".PP");
        }
        line += length + (line[length] == '\n');
    }
    fputs(is_indented ? ".fi\n" : "", stdout);
}

static int print_manual(int count, char **arguments)
{
    cli_next_option(count, arguments, "", (struct option[]){{0}});
    fputs(OPENING, stdout);
    const struct cli_command *command;
    for (size_t at = 0; (command = cli_command_at(at)); at++) {
        if (command->summary) {
            printf(".SS %s\n.B memtally %s\n", command->name, command->name);
            write_literally(command->arguments);
            puts(".PP");
            write_help(command->help);
        }
    }
    fputs(CLOSING, stdout);
    return CLI_OK;
}

const struct cli_command cli_manual = {
    .name = "manual",
    .arguments = "",
    .help = "Prints the manual page. The build calls it.\n"
            "\n"
            "Examples:\n"
            "  memtally manual | man -l -\n",
    .run = print_manual,
};
