/* The queue as JSON Lines. An event counts as taken only once it has been written whole. */
#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "observer/observer.h"

/* After a write that stopped within a line, the next one starts on a line of its own. */
static atomic_bool line_is_torn;

/* A pipe with no reader, or a file at its limit, also raises a signal that would end the program.
 */
static ssize_t write_quietly(int descriptor, const char *text, size_t length)
{
    sigset_t signals;
    sigset_t before;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    sigaddset(&signals, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &signals, &before);
    ssize_t written = write(descriptor, text, length);
    int error = errno;
    int raised = error == EPIPE ? SIGPIPE : SIGXFSZ;
    if (written < 0 && !sigismember(&before, raised) && sigpending(&signals) == 0 &&
        sigismember(&signals, raised)) {
        sigemptyset(&signals);
        sigaddset(&signals, raised);
        sigwait(&signals, &raised);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = error;
    return written;
}

static bool write_line(int descriptor, const struct memtally_event *event)
{
    char line[1 + MEMTALLY_EVENT_JSON_BYTES] = "\n";
    const char *end = line + 1 + memtally_event_json(event, line + 1, sizeof line - 1);
    for (const char *at = line + !line_is_torn; at < end;) {
        ssize_t written = write_quietly(descriptor, at, (size_t)(end - at));
        if (written > 0) {
            at += written;
            line_is_torn = at[-1] != '\n';
        } else if (written == 0 || errno != EINTR) {
            return false;
        }
    }
    return true;
}

int memtally_write_events(int descriptor)
{
    int saved_errno = errno;
    int error;
    struct observer *observer = observer_lock(&error);
    if (!observer) {
        return error;
    }
    /* No more than a queue's worth and a loss event, or busy threads could keep this one here for
     * ever. */
    int count = 0;
    bool written = true;
    struct memtally_event event;
    for (uint64_t ticket; observer && written && count <= OBSERVER_QUEUE_LENGTH &&
                          (ticket = queue_borrow(observer, &event));
         count++) {
        observer_unlock(observer);
        written = write_line(descriptor, &event);
        if ((observer = observer_lock_if_open())) {
            queue_settle(observer, ticket, written);
        }
    }
    if (observer) {
        observer_unlock(observer);
    }
    if (!written) {
        return MEMTALLY_ERROR_WRITE;
    }
    errno = saved_errno;
    return count;
}
