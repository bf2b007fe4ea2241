/* A home directory names a person. */
#include "fleet/privacy.h"

#include <pwd.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/memory.h"

#define SEPARATORS "/\\"
/* What may stand around a path in a model's name or a list of tags. */
#define DELIMITERS " ,=()[]<>'\""

static char **homes;
static size_t home_count;
static uid_t *users;
static size_t user_count;

static void add_home(const char *home)
{
    size_t length = home ? strlen(home) : 0;
    while (length && home[length - 1] == '/') {
        length--;
    }
    if (length > 1) {
        *APPEND(homes, home_count) = must(strndup(home, length));
    }
}

void privacy_add_user(uid_t user)
{
    for (size_t at = 0; at < user_count; at++) {
        if (users[at] == user) {
            return;
        }
    }
    *APPEND(users, user_count) = user;
    const struct passwd *entry = getpwuid(user);
    add_home(entry ? entry->pw_dir : NULL);
    add_home(user == getuid() ? getenv("HOME") : NULL);
}

/* How much of the text at a separator is the end of a home directory, or 0. */
static size_t home_length(const char *at, bool starts_path)
{
    static const char *const PARENTS[] = {"home", "homes", "users"};
    for (size_t index = 0; starts_path && index <= home_count; index++) {
        const char *home = index < home_count ? homes[index] : "/root";
        size_t length = strlen(home);
        if (strncmp(at, home, length) == 0 && strchr(SEPARATORS DELIMITERS, at[length])) {
            return length;
        }
    }
    size_t length = strcspn(at + 1, SEPARATORS);
    for (size_t index = 0; index < COUNT_OF(PARENTS) && at[1 + length]; index++) {
        if (length == strlen(PARENTS[index]) && strncasecmp(at + 1, PARENTS[index], length) == 0) {
            const char *user = at + 1 + length + strspn(at + 1 + length, SEPARATORS);
            return (size_t)(user - at) + strcspn(user, SEPARATORS ",\"");
        }
    }
    return 0;
}

void privacy_cut_homes(char *text)
{
    if (!strpbrk(text, SEPARATORS)) {
        return;
    }
    for (char *at = text, *start = text; *(at += strcspn(at, SEPARATORS DELIMITERS)); at++) {
        if (strchr(DELIMITERS, *at)) {
            start = at + 1;
            continue;
        }
        /* The user's own folders may have any name. */
        size_t length = *start == '~' ? 0 : home_length(at, start == at || strchr(":/", at[-1]));
        if (length) {
            *start = '~';
            memmove(start + 1, at + length, strlen(at + length) + 1);
            at = start;
        }
    }
}
