/*
 * The `memtally` command of a wheel. The real program stays inside the package, beside the
 * libraries that it needs. A Python script would do this job too, but Python ignores SIGPIPE and
 * sets LC_CTYPE as it starts, and the watched command would inherit both.
 */
#include <glob.h>
#include <memtally.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Where pip puts packages, seen from the folder above its scripts. With --target it is ".". */
#define PACKAGES "{lib,lib64}/python*/{site,dist}-packages"
#define PROGRAM "{" PACKAGES ",.}/memtally-" MEMTALLY_VERSION ".dist-info/../memtally/bin/memtally"

int main(int argc, char **argv)
{
    (void)argc;
    char *self = realpath("/proc/self/exe", NULL);
    char *pattern = self ? malloc(2 * strlen(self) + sizeof "../" PROGRAM) : NULL;
    if (pattern) {
        char *end = pattern;
        for (const char *letter = self; letter <= strrchr(self, '/'); *end++ = *letter++) {
            if (strchr("\\*?[{},", *letter)) {
                *end++ = '\\';
            }
        }
        memcpy(end, "../" PROGRAM, sizeof "../" PROGRAM);
        glob_t found;
        if (glob(pattern, GLOB_BRACE, NULL, &found) == 0) {
            execv(found.gl_pathv[0], argv);
        }
    }
    fputs("memtally: cannot start the program in its Python package. Install it again.\n", stderr);
    free(pattern);
    free(self);
    return 1;
}
