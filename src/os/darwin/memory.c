/* Private memory and mapped files. */
#include <errno.h>
#include <fcntl.h>
#include <mach/vm_inherit.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/os.h"

/*
 * A mapping does not keep its file's lock here, so a descriptor must. A process has one record, and
 * the record's lock guards these.
 */
static void *locked_memory;
static int locked_descriptor;

static void unlock_file(void)
{
    if (locked_memory) {
        close(locked_descriptor);
        locked_memory = NULL;
    }
}

static void *map(size_t bytes, int flags, int descriptor, uint64_t offset)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, descriptor, (off_t)offset);
    return memory == MAP_FAILED ? NULL : memory;
}

void *os_allocate(size_t bytes)
{
    return map(bytes, MAP_PRIVATE | MAP_ANON, -1, 0);
}

void os_release(void *memory, size_t bytes)
{
    if (memory) {
        munmap(memory, bytes);
    }
    if (memory == locked_memory) {
        unlock_file();
    }
}

void os_withhold_from_children(void *memory, size_t bytes)
{
    minherit(memory, bytes, VM_INHERIT_NONE);
}

/* There is no such thing, so the fork handler does it. */
void os_wipe_in_children(void *memory, size_t bytes)
{
    (void)memory, (void)bytes;
}

void os_after_fork_in_child(void (*handler)(void))
{
    pthread_atfork(NULL, NULL, handler);
}

static void unlock_in_children(void)
{
    os_after_fork_in_child(unlock_file);
}

/* Writing to a page with no disk behind it is a SIGBUS, and passing RLIMIT_FSIZE a SIGXFSZ. */
static void *grow_and_map(int descriptor, uint64_t offset, size_t bytes)
{
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    fstore_t store = {F_ALLOCATEALL, F_PEOFPOSMODE, .fst_length = (off_t)bytes};
    errno = EFBIG;
    if (offset + bytes > limit.rlim_cur || fcntl(descriptor, F_PREALLOCATE, &store) == -1 ||
        ftruncate(descriptor, (off_t)(offset + bytes)) != 0) {
        return NULL;
    }
    void *memory = map(bytes, MAP_SHARED, descriptor, offset);
    if (memory) {
        os_withhold_from_children(memory, bytes);
    }
    return memory;
}

void *os_file_create(struct os_file *file, size_t bytes, void (*fill)(void *memory, void *context),
                     void *context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, unlock_in_children);
    char draft[OS_PATH_BYTES + 8];
    snprintf(draft, sizeof draft, "%s.draft", file->path);
    int descriptor = open(draft, O_RDWR | O_CREAT | O_EXCL | O_EXLOCK | O_CLOEXEC, 0600);
    if (descriptor < 0) {
        return NULL;
    }
    struct stat status;
    void *memory = fstat(descriptor, &status) == 0 ? grow_and_map(descriptor, 0, bytes) : NULL;
    if (memory) {
        fill(memory, context);
    }
    if (!memory || rename(draft, file->path) != 0) {
        int error = errno;
        if (memory) {
            munmap(memory, bytes);
        }
        close(descriptor);
        unlink(draft);
        errno = error;
        return NULL;
    }
    file->device = (uint64_t)status.st_dev;
    file->inode = status.st_ino;
    locked_descriptor = descriptor;
    return locked_memory = memory;
}

void *os_file_extend(const struct os_file *file, uint64_t offset, size_t bytes)
{
    /* The program may have closed the descriptor, and been given its number again. */
    struct stat status;
    if (fstat(locked_descriptor, &status) != 0 || (uint64_t)status.st_dev != file->device ||
        status.st_ino != file->inode) {
        locked_memory = NULL;
        errno = EBADF;
        return NULL;
    }
    return grow_and_map(locked_descriptor, offset, bytes);
}

void os_file_touch(const char *path)
{
    int descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (descriptor >= 0) {
        close(descriptor);
    }
}

bool os_file_in_use(int descriptor)
{
    if (flock(descriptor, LOCK_SH | LOCK_NB) != 0) {
        return errno == EWOULDBLOCK;
    }
    flock(descriptor, LOCK_UN);
    return false;
}
