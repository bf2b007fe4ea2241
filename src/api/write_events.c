/* The queue as JSON Lines. An event counts as taken only once it has been written whole. */
#include <errno.h>
#include <unistd.h>

#include "observer/observer.h"

/* After a write that stopped within a line, the next one starts on a line of its own. */
static atomic_bool line_is_torn;

static bool write_line(int descriptor, const struct memtally_event *event)
{
    char line[1 + MEMTALLY_EVENT_JSON_BYTES] = "\n";
    const char *end = line + 1 + memtally_event_json(event, line + 1, sizeof line - 1);
    for (const char *at = line + !line_is_torn; at < end;) {
        ssize_t written = write(descriptor, at, (size_t)(end - at));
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
    /* No more than one queue's worth, or busy threads could keep this one here for ever. */
    int count = 0;
    bool written = true;
    struct memtally_event event;
    for (uint64_t ticket; observer && written && count < OBSERVER_QUEUE_LENGTH &&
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
