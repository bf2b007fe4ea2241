#include "capture/site.h"

#include "capture/python/python.h"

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

void site_mark_failure(struct record *record, struct record_buffer *request)
{
    if (record->marks[FORMAT_MARK_FAILURE].event && python_has_unwound()) {
        format_ref latest = python_latest_site(record);
        request->site = latest ? latest : request->site;
    }
    record_mark_failure(record, request);
}
