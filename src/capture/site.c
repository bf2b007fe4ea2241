#include "capture/site.h"

#include "capture/python/python.h"
#include "text/text.h"

struct record *site_lock(struct record_buffer *buffer)
{
    struct record *record = capture_lock();
    if (record) {
        python_notice_exit(record);
        if (!(buffer->site = python_site(record))) {
            buffer->site = site_native(record);
        }
    }
    return record;
}

struct record *site_lock_for_array(struct record_buffer *buffer)
{
    struct record *record = capture_lock();
    if (!record || RECORD_LIKELY(buffer->site = python_site(record))) {
        return record;
    }
    if ((buffer->site = python_latest_site(record))) {
        buffer->flags |= FORMAT_SLOT_BORROWED_SITE;
    } else {
        buffer->site = site_native(record);
    }
    return record;
}

static enum text_owner highest_owner(const struct record *record, format_ref site)
{
    enum text_owner highest;
    record_best_frame(record, site, &highest);
    return highest;
}

/* Python may fail again as it prints the error, by when the program's frames have gone. */
static bool is_aftermath(const struct record *record, const struct record_buffer *request)
{
    enum { AFTERMATH_NS = 1000000000 };
    const struct format_mark *last =
        &record->header->marks[FORMAT_MARK_FAILURE][record->marks[FORMAT_MARK_FAILURE].copy];
    return last->event && os_monotonic_ns() - last->monotonic_ns < AFTERMATH_NS &&
           highest_owner(record, request->site) < highest_owner(record, last->site);
}

void site_mark_failure(struct record *record, struct record_buffer *request)
{
    if (!is_aftermath(record, request)) {
        record_mark_failure(record, request);
    }
}
