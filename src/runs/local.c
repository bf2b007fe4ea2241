/*
 * A store to a mapped file can stall on a network file system, and fault on a full one that
 * copies on write. There a run lives in a local folder, and is copied back when it is over.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __linux__
#include <linux/magic.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#endif

#include "runs/internal.h"

#define LIVE_SETTING "MEMTALLY_LIVE_DIR"

static bool is_safe_to_map(const char *path)
{
#ifdef __linux__
    struct statfs system;
    struct stat facts;
    if (statfs(path, &system) != 0 || stat(path, &facts) != 0) {
        return false;
    }
    switch ((uint32_t)system.f_type) {
    case TMPFS_MAGIC:
    case RAMFS_MAGIC:
    case OVERLAYFS_SUPER_MAGIC:
        return true;
    case EXT4_SUPER_MAGIC:
    case XFS_SUPER_MAGIC:
    case F2FS_SUPER_MAGIC:
        /* 9p gives its server's type as its own, but has no block device. */
        return major(facts.st_dev) != 0;
    default:
        return false;
    }
#else
    /* An app has its own container and nowhere else to go. */
    (void)path;
    return true;
#endif
}

static const char *default_base(void)
{
    static const char *const bases[] = {"/var/tmp", "/tmp", "/dev/shm"};
    for (size_t at = 0; at < sizeof bases / sizeof *bases; at++) {
        if (is_safe_to_map(bases[at]) && access(bases[at], W_OK) == 0) {
            return bases[at];
        }
    }
    return NULL;
}

bool runs_needs_local(const char *root)
{
    const char *chosen = runs_setting(LIVE_SETTING);
    if (!chosen) {
        return !is_safe_to_map(root) && default_base();
    }
    struct stat live;
    struct stat kept;
    return stat(chosen, &live) != 0 || stat(root, &kept) != 0 || live.st_dev != kept.st_dev ||
           live.st_ino != kept.st_ino;
}

/* The host's name lets a link tell people on other hosts where the run is. */
static void name_folder(char *path, size_t size, const char *base)
{
    char host[80] = "";
    gethostname(host, sizeof host - 1);
    snprintf(path, size, "%s/memtally-%lu@%s", base, (unsigned long)geteuid(), host);
}

int runs_local_folder(char folder[OS_PATH_BYTES])
{
    const char *base = runs_setting(LIVE_SETTING);
    if (!base && !(base = default_base())) {
        return ENOENT;
    }
    name_folder(folder, OS_PATH_BYTES, base);
    struct stat facts;
    int error = runs_make_folders(folder);
    if (error || lstat(folder, &facts) != 0) {
        return error ? error : errno;
    }
    /* Another user may have got there first. */
    return S_ISDIR(facts.st_mode) && facts.st_uid == geteuid() && !(facts.st_mode & 077) ? 0
                                                                                         : EPERM;
}

/* A folder of its own, so that pruning it spares the runs that wait to be copied back. */
int runs_spare_root(char root[OS_PATH_BYTES])
{
    char folder[OS_PATH_BYTES];
    int error = runs_local_folder(folder);
    return error ? error : runs_join(root, folder, "runs") ? 0 : ENAMETOOLONG;
}

bool runs_is_linked(const char *run, char local[OS_PATH_BYTES])
{
    ssize_t length = readlink(run, local, OS_PATH_BYTES - 1);
    const char *name = strrchr(run, '/');
    if (length < 0 || !name) {
        return false;
    }
    local[length] = '\0';
    char ending[256];
    name_folder(ending, sizeof ending, "");
    strncat(ending, name, sizeof ending - strlen(ending) - 1);
    return runs_ends_with(local, ending);
}

static int copy_file(int from_folder, const char *name, const char *to_folder)
{
    char path[OS_PATH_BYTES];
    if (!runs_join(path, to_folder, name)) {
        return ENAMETOOLONG;
    }
    int from = openat(from_folder, name, O_RDONLY | O_CLOEXEC);
    int to = from < 0 ? -1 : open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    char buffer[16384];
    ssize_t got = -1;
    while (to >= 0 && (got = read(from, buffer, sizeof buffer)) > 0) {
        errno = ENOSPC;
        if (write(to, buffer, (size_t)got) != got) {
            break;
        }
    }
    /* A network file system reports a full disk only when the file is closed. */
    int error = got ? errno : 0;
    if (to >= 0 && close(to) != 0) {
        error = errno;
    }
    if (from >= 0) {
        close(from);
    }
    return error;
}

static int copy_files(const char *from, const char *to)
{
    DIR *folder = opendir(from);
    if (!folder) {
        return errno;
    }
    int error = 0;
    for (const struct dirent *entry; !error && (entry = readdir(folder));) {
        if (runs_is_own_file(entry->d_name)) {
            error = copy_file(dirfd(folder), entry->d_name, to);
        }
    }
    closedir(folder);
    return error;
}

int runs_copy_back(const char *run)
{
    char local[OS_PATH_BYTES];
    char draft[OS_PATH_BYTES + 16];
    if (!runs_is_linked(run, local)) {
        return 0;
    }
    struct runs_status status;
    runs_inspect(run, &(struct format_identity){0}, &status);
    if (status.state == RUNS_LIVE) {
        return EBUSY;
    }
    snprintf(draft, sizeof draft, "%s.XXXXXX", run);
    if (!mkdtemp(draft)) {
        return errno;
    }
    int error = copy_files(local, draft);
    /* If someone else has copied it meanwhile, `run` is a folder and the unlink fails. */
    if (!error && (unlink(run) != 0 || rename(draft, run) != 0)) {
        error = errno;
        (void)!symlink(local, run);
    }
    runs_remove(error ? draft : local);
    return error;
}
