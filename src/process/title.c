#include "process/title.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool is_script(const char *argument)
{
    static const char *const endings[] = {".py", ".jl", ".js", ".mjs", ".cjs", ".sh"};
    const char *dot = strrchr(argument, '.');
    for (size_t at = 0; dot && at < sizeof endings / sizeof *endings; at++) {
        if (strcmp(dot, endings[at]) == 0) {
            return !strpbrk(base_name(argument), " =\n");
        }
    }
    return false;
}

static bool is_interpreter(const char *program)
{
    static const char *const names[] = {"julia", "node", "sh", "bash", "dash", "torchrun"};
    for (size_t at = 0; at < sizeof names / sizeof *names; at++) {
        if (strcmp(program, names[at]) == 0) {
            return true;
        }
    }
    return false;
}

void title_from_arguments(const char *arguments, size_t length, char *title, size_t size)
{
    const char *end = arguments + length;
    const char *name = base_name(arguments);
    bool is_python = strncmp(name, "python", 6) == 0;
    const char *previous = arguments;
    while (is_python || is_interpreter(name)) {
        const char *argument = previous + strlen(previous) + 1;
        if (argument >= end || strcmp(argument, "-c") == 0 || strcmp(argument, "-e") == 0) {
            break;
        }
        bool is_option_value = strcmp(previous, "-X") == 0 || strcmp(previous, "-W") == 0;
        if (is_script(argument) || (is_python && argument[0] != '-' && !is_option_value)) {
            name = base_name(argument);
            break;
        }
        previous = argument;
    }
    snprintf(title, size, "%s", name);
}
