/* Getting the capture library into the command, and telling when that cannot work. */
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "runs/runs.h"
#include "support/hash.h"
#include "watch/format.h"
#include "watch/launch.h"

/* The loader splits its list at the first two and expands the third, and has no way to quote. */
#define UNQUOTABLE " :$"

static int find_library(char library[OS_PATH_BYTES])
{
    char program[OS_PATH_BYTES];
    char path[OS_PATH_BYTES + 64];
    if (!realpath("/proc/self/exe", program)) {
        return errno;
    }
    *strrchr(program, '/') = '\0';
    snprintf(path, sizeof path, "%s/../lib/" LAUNCH_LIBRARY_NAME, program);
    return realpath(path, library) ? 0 : errno;
}

/* The link stays, since the command's descendants may start programs after the run is over. */
static int link_by_plain_name(char library[OS_PATH_BYTES])
{
    char folder[OS_PATH_BYTES];
    char alias[OS_PATH_BYTES];
    int error = runs_local_folder(folder);
    if (error) {
        return error;
    }
    uint64_t hash = 0;
    for (const char *at = library; *at; at++) {
        hash = hash_word(hash, (unsigned char)*at);
    }
    if (snprintf(alias, sizeof alias, "%s/%llx-" LAUNCH_LIBRARY_NAME, folder,
                 (unsigned long long)hash) >= OS_PATH_BYTES ||
        strpbrk(alias, UNQUOTABLE)) {
        return EINVAL;
    }
    if (symlink(library, alias) != 0 && errno != EEXIST) {
        return errno;
    }
    memcpy(library, alias, sizeof alias);
    return 0;
}

int launch_preload(void)
{
    char library[OS_PATH_BYTES] = "";
    int error = find_library(library);
    if (error || (strpbrk(library, UNQUOTABLE) && (error = link_by_plain_name(library)))) {
        return error;
    }
    /* First, so that its hooks see calls before a preloaded allocator does. */
    char *list;
    size_t size;
    FILE *out = open_memstream(&list, &size);
    if (!out) {
        return errno;
    }
    fputs(library, out);
    for (const char *rest = getenv("LD_PRELOAD"); rest && *(rest += strspn(rest, " :"));) {
        size_t length = strcspn(rest, " :");
        /* An enclosing run has added a copy, maybe of another build. */
        if (!memmem(rest, length, LAUNCH_LIBRARY_NAME, strlen(LAUNCH_LIBRARY_NAME))) {
            fprintf(out, ":%.*s", (int)length, rest);
        }
        rest += length;
    }
    error = fclose(out) == 0 && setenv("LD_PRELOAD", list, 1) == 0 ? 0 : errno;
    free(list);
    return error;
}

static bool is_static(int file)
{
    ElfW(Ehdr) header;
    if (pread(file, &header, sizeof header, 0) != sizeof header ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phentsize != sizeof(ElfW(Phdr))) {
        return false;
    }
    for (unsigned at = 0; at < header.e_phnum; at++) {
        ElfW(Phdr) segment;
        off_t offset = (off_t)(header.e_phoff + at * sizeof segment);
        if (pread(file, &segment, sizeof segment, offset) != sizeof segment ||
            segment.p_type == PT_INTERP) {
            return false;
        }
    }
    return true;
}

uint32_t launch_obstacle_in_file(const char *path)
{
    struct stat facts;
    if (stat(path, &facts) != 0) {
        return errno == EACCES ? WATCH_PROCESS_PRIVILEGED : 0;
    }
    if ((facts.st_mode & S_ISUID && facts.st_uid != getuid()) ||
        (facts.st_mode & S_ISGID && facts.st_gid != getgid()) ||
        (getuid() != 0 && getxattr(path, "security.capability", NULL, 0) > 0)) {
        return WATCH_PROCESS_PRIVILEGED;
    }
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) {
        return 0;
    }
    uint32_t obstacle = is_static(file) ? WATCH_PROCESS_STATIC : 0;
    close(file);
    return obstacle;
}

/* The command may be gone before /proc can be asked, so this finds its file as execvp does. */
uint32_t launch_obstacle_in_command(const char *name)
{
    if (strchr(name, '/')) {
        return launch_obstacle_in_file(name);
    }
    const char *rest = getenv("PATH");
    for (rest = rest ? rest : "/bin:/usr/bin";; rest++) {
        char path[OS_PATH_BYTES];
        int length = (int)strcspn(rest, ":");
        snprintf(path, sizeof path, "%.*s%s%s", length, rest, length ? "/" : "", name);
        if (access(path, X_OK) == 0) {
            return launch_obstacle_in_file(path);
        }
        rest += length;
        if (!*rest) {
            return 0;
        }
    }
}
