#include "process/title.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "support/memory.h"

static const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static const char *next_argument(const char *argument, const char *end)
{
    const char *next = argument ? argument + strlen(argument) + 1 : end;
    return next < end ? next : NULL;
}

/* Options may be joined, as in -uc, and a value may follow its letter with no space. */
static const char *python_script(const char *program, const char *end)
{
    for (const char *at = program; (at = next_argument(at, end)) && strcmp(at, "-") != 0;) {
        if (*at != '-') {
            return at;
        }
        const char *letter = at[1] == '-' ? NULL : strpbrk(at, "cmWX");
        if (letter && (*letter == 'c' || *letter == 'm')) {
            return *letter == 'c' ? NULL : letter[1] ? letter + 1 : next_argument(at, end);
        }
        if (letter ? !letter[1] : strcmp(at, "--check-hash-based-pycs") == 0) {
            at = next_argument(at, end);
        }
    }
    return NULL;
}

static bool is_script(const char *argument)
{
    static const char *const endings[] = {".py", ".jl", ".js", ".mjs", ".cjs", ".sh"};
    const char *dot = strrchr(argument, '.');
    for (size_t at = 0; dot && at < COUNT_OF(endings); at++) {
        if (strcmp(dot, endings[at]) == 0) {
            return !strpbrk(base_name(argument), " =\n");
        }
    }
    return false;
}

static bool rules_out_script(const char *option, const char *letters)
{
    return option[1] == '-'
               ? strncmp(option, "--eval", 6) == 0 || strncmp(option, "--print", 7) == 0 ||
                     strcmp(option, "--module") == 0
               : !option[1] || strpbrk(option, letters);
}

/* Their options are too many to know, so a word after one may be its value. */
static const char *other_script(const char *program, const char *end, const char *letters)
{
    bool follows_option = false;
    for (const char *at = program; (at = next_argument(at, end)); follows_option = *at == '-') {
        if (*at != '-' && is_script(at)) {
            return at;
        }
        if (*at == '-' ? rules_out_script(at, letters) : !follows_option) {
            break;
        }
    }
    return NULL;
}

static const char *script_of(const char *program, const char *end)
{
    /* With the options after which code, or the arguments to some, come in place of a script. */
    static const char *const interpreters[][2] = {{"julia", "eE"}, {"node", "ep"},
                                                  {"sh", "cs"},    {"bash", "cs"},
                                                  {"dash", "cs"},  {"torchrun", "m"}};
    const char *name = base_name(program);
    for (size_t at = 0; at < COUNT_OF(interpreters); at++) {
        if (strcmp(name, interpreters[at][0]) == 0) {
            return other_script(program, end, interpreters[at][1]);
        }
    }
    return strncmp(name, "python", 6) == 0 ? python_script(program, end) : NULL;
}

void title_from_arguments(const char *arguments, size_t length, char *title, size_t size)
{
    const char *end = arguments + length;
    const char *second = next_argument(arguments, end);
    const char *stop = strchr(arguments, ' ');
    const char *name = arguments;
    /* A program that sets its own title, as Chromium does, may join its arguments into one. */
    if (stop && !(second && *second)) {
        for (const char *at = arguments; at < stop; at++) {
            name = *at == '/' ? at + 1 : name;
        }
    } else {
        const char *script = script_of(arguments, end);
        name = base_name(script ? script : arguments);
        stop = name + strlen(name);
    }
    snprintf(title, size, "%.*s", (int)(stop - name), name);
}
