#ifndef MEMTALLY_OBSERVER_JOIN_H
#define MEMTALLY_OBSERVER_JOIN_H

#include "record/record.h"

/*
 * Call with the lock held when a record has opened. If the observer has been configured, it starts
 * now, so that a process that never opens a span still ends with its release and tags.
 */
void observer_join_record(struct record *record);
/* Call with the lock held just before a record closes. */
void observer_leave_record(struct record *record);

#endif
