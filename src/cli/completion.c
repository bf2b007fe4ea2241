/* Shell completion. The scripts only ask `memtally complete`, which reads the usage lines. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "reader/run.h"
#include "runs/runs.h"
#include "support/memory.h"

/* Where there are no candidates, each falls back on the names of files. */
static const struct {
    const char *shell;
    const char *script;
} SCRIPTS[] = {
    {"bash", "_memtally() {\n"
             "    mapfile -t COMPREPLY < <(\"$1\" complete \"${COMP_WORDS[@]:1:COMP_CWORD}\" "
             "2>/dev/null)\n"
             "}\n"
             "complete -o bashdefault -o default -F _memtally memtally\n"},
    {"zsh", "#compdef memtally\n"
            "_memtally() {\n"
            "    local -a found\n"
            "    found=(${(f)\"$($words[1] complete \"${(@)words[2,CURRENT]}\" 2>/dev/null)\"})\n"
            "    compadd -a found || _files\n"
            "}\n"
            "if [[ $funcstack[1] == _memtally ]]; then _memtally; "
            "else compdef _memtally memtally; fi\n"},
    {"fish", "function __memtally_candidates\n"
             "    set -l words (commandline -opc)\n"
             "    set -l typed (commandline -ct)\n"
             "    $words[1] complete $words[2..] \"$typed\" 2>/dev/null | string match -e ''\n"
             "end\n"
             "complete -c memtally -n '__memtally_candidates >/dev/null' "
             "-f -a '(__memtally_candidates)'\n"},
};

#define SEPARATORS " []"

static void offer(const char *candidate, size_t length, const char *typed)
{
    if (strlen(typed) <= length && strncmp(candidate, typed, strlen(typed)) == 0) {
        printf("%.*s\n", (int)length, candidate);
    }
}

/* `choices` starts with a word such as "end|peak". A placeholder such as "FILE" offers nothing. */
static void offer_choices(const char *choices, const char *typed)
{
    const char *end = choices + strcspn(choices, SEPARATORS);
    for (const char *at = choices; *choices >= 'a' && *choices <= 'z' && at < end;) {
        size_t length = strcspn(at, SEPARATORS "|");
        offer(at, length, typed);
        at += length + 1;
    }
}

static void offer_runs(const char *typed)
{
    char *error = NULL;
    struct reader_run_index *index = reader_index_runs(&error);
    /* Other names could hold what a shell would take for code. */
    for (size_t at = 0; index && at < index->count; at++) {
        if (runs_is_name(index->entries[at].id)) {
            offer(index->entries[at].id, strlen(index->entries[at].id), typed);
        }
    }
    if (index) {
        reader_index_free(index);
    }
    free(error);
}

static void offer_arguments(const char *usage, const char *previous, const char *typed)
{
    for (const char *at = usage; *(at += strspn(at, SEPARATORS));) {
        size_t length = strcspn(at, SEPARATORS);
        bool has_value = *at == '-' && at[length] == ' ' && !strchr("|[", at[length + 1]);
        if (has_value && length == strlen(previous) && strncmp(at, previous, length) == 0) {
            offer_choices(at + length + 1, typed);
            return;
        }
        if (*typed == '-' && *at == '-' && strncmp(at, "-- ", 3) != 0) {
            offer(at, length, typed);
        }
        at += length;
    }
    if (*typed == '-') {
        offer("--help", strlen("--help"), typed);
    } else if (strstr(usage, "RUN")) {
        offer_runs(typed);
    } else {
        offer_choices(usage, typed);
    }
}

/* Takes the words after "memtally", up to the one being typed. */
static int complete(int count, char **arguments)
{
    const char *typed = arguments[count - 1];
    for (int at = 1; at < count - 1; at++) {
        if (strcmp(arguments[at], "--") == 0) {
            return CLI_OK;
        }
    }
    bool wants_command = count == 2 || (count == 3 && strcmp(arguments[1], "help") == 0);
    const struct cli_command *command;
    for (size_t at = 0; count > 1 && (command = cli_command_at(at)); at++) {
        if (wants_command && command->summary) {
            offer(command->name, strlen(command->name), typed);
        } else if (!wants_command && strcmp(command->name, arguments[1]) == 0) {
            offer_arguments(command->arguments, arguments[count - 2], typed);
        }
    }
    return CLI_OK;
}

static int print_script(int count, char **arguments)
{
    cli_next_option(count, arguments, "", (struct option[]){{0}});
    for (size_t at = 0; at < COUNT_OF(SCRIPTS) && optind == count - 1; at++) {
        if (strcmp(SCRIPTS[at].shell, arguments[optind]) == 0) {
            fputs(SCRIPTS[at].script, stdout);
            return CLI_OK;
        }
    }
    return cli_wrong_usage("completion takes bash, zsh or fish");
}

const struct cli_command cli_completion = {
    .name = "completion",
    .summary = "Print the script that makes a shell complete these commands",
    .arguments = "bash|zsh|fish",
    .help = "Prints a script that completes commands, options and the ids of runs. Load it\n"
            "from the shell's start-up file, unless an installation has put it in place.\n"
            "\n"
            "Examples:\n"
            "  source <(memtally completion bash)\n"
            "  memtally completion fish | source\n",
    .run = print_script,
};

const struct cli_command cli_complete = {
    .name = "complete",
    .arguments = "WORD...",
    .help = "Prints the ways to finish the last word. The completion scripts call it.\n",
    .run = complete,
};
