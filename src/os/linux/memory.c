/* Private memory and mapped files. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/os.h"

/* Raw system calls, because the capture library and other profilers hook mmap and munmap. */
static void *map(size_t bytes, int flags, int descriptor, uint64_t offset)
{
    void *memory =
        (void *)syscall(SYS_mmap, NULL, bytes, PROT_READ | PROT_WRITE, flags, descriptor, offset);
    return memory == MAP_FAILED ? NULL : memory;
}

void *os_allocate(size_t bytes)
{
    return map(bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

void os_release(void *memory, size_t bytes)
{
    syscall(SYS_munmap, memory, bytes);
}

void os_withhold_from_children(void *memory, size_t bytes)
{
    madvise(memory, bytes, MADV_DONTFORK);
}

void os_wipe_in_children(void *memory, size_t bytes)
{
    madvise(memory, bytes, MADV_WIPEONFORK);
}

void os_after_fork_in_child(void (*handler)(void))
{
    pthread_atfork(NULL, NULL, handler);
}

/* Writing to a page with no disk behind it is a SIGBUS, and passing RLIMIT_FSIZE a SIGXFSZ. */
static void *reserve_and_map(int descriptor, uint64_t offset, size_t bytes)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + bytes > limit.rlim_cur) {
        errno = EFBIG;
        return NULL;
    }
    do {
        errno = posix_fallocate(descriptor, (off_t)offset, (off_t)bytes);
    } while (errno == EINTR);
    void *memory = errno ? NULL : map(bytes, MAP_SHARED, descriptor, offset);
    if (memory) {
        os_withhold_from_children(memory, bytes);
    }
    return memory;
}

/* open and close are cancellation points, and a thread cancelled here would keep the lock. */
static int open_file(const char *path, int flags)
{
    return (int)syscall(SYS_openat, AT_FDCWD, path, flags | O_RDWR | O_CLOEXEC | O_NOFOLLOW, 0600);
}

static void close_file(int descriptor)
{
    int saved_errno = errno;
    syscall(SYS_close, descriptor);
    errno = saved_errno;
}

void *os_file_create(struct os_file *file, size_t bytes, void (*fill)(void *memory, void *context),
                     void *context)
{
    char draft[OS_PATH_BYTES + 8];
    snprintf(draft, sizeof draft, "%s.draft", file->path);
    int descriptor = open_file(draft, O_CREAT | O_EXCL);
    if (descriptor < 0) {
        return NULL;
    }
    /*
     * The lock belongs to the open file, which the mapping keeps open once the descriptor is
     * closed. It therefore lasts until exit or exec, and no child inherits it.
     */
    fcntl(descriptor, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK});
    struct stat status;
    void *memory = fstat(descriptor, &status) == 0 ? reserve_and_map(descriptor, 0, bytes) : NULL;
    close_file(descriptor);
    if (memory) {
        file->device = status.st_dev;
        file->inode = status.st_ino;
        fill(memory, context);
        if (rename(draft, file->path) == 0) {
            return memory;
        }
    }
    int error = errno;
    if (memory) {
        os_release(memory, bytes);
    }
    unlink(draft);
    errno = error;
    return NULL;
}

void *os_file_extend(const struct os_file *file, uint64_t offset, size_t bytes)
{
    int descriptor = open_file(file->path, 0);
    if (descriptor < 0) {
        return NULL;
    }
    struct stat status;
    void *memory = NULL;
    errno = ESTALE;
    if (fstat(descriptor, &status) == 0 && status.st_dev == file->device &&
        status.st_ino == file->inode) {
        memory = reserve_and_map(descriptor, offset, bytes);
    }
    close_file(descriptor);
    return memory;
}

void os_file_touch(const char *path)
{
    int descriptor = open_file(path, O_CREAT);
    if (descriptor >= 0) {
        close_file(descriptor);
    }
}

bool os_file_in_use(int descriptor)
{
    struct flock lock = {.l_type = F_RDLCK};
    return fcntl(descriptor, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}
