/* Where in the program an allocation comes from. */
#ifndef MEMTALLY_CAPTURE_SITE_H
#define MEMTALLY_CAPTURE_SITE_H

#include "capture/capture.h"

/*
 * Takes the record's lock, as capture_lock does, and sets the buffer's site: this thread's Python
 * stack if it has one, or else its native stack. This may reclaim nodes, so make others after it.
 */
struct record *site_lock(struct record_buffer *buffer);

/*
 * The same for a runtime's arrays. Its worker threads act for a Python line and their own stacks
 * say nothing, so they borrow the latest Python site, and the buffer gets a flag that says so.
 */
struct record *site_lock_for_array(struct record_buffer *buffer);

/* Marks the failure of a block that site_lock has placed, unless it only follows from the last. */
void site_mark_failure(struct record *record, struct record_buffer *request);

/* This thread's native stack. Call it with the lock held, which it releases while it unwinds. */
format_ref site_native(struct record *record);

#endif
