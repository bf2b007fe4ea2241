/* Events on their way to a store. Whatever is in a batch is fit to leave the machine. */
#ifndef MEMTALLY_FLEET_BATCH_H
#define MEMTALLY_FLEET_BATCH_H

#include "fleet/containers.h"
#include "fleet/event.h"

/* A name, release and device class, with the time of its first event. */
struct batch_cohort {
    int64_t id;
    int64_t first_us;
    const struct event *example;
};

struct batch {
    struct event *events;
    size_t count;
    size_t room;
    char *text;
    size_t text_size;
    struct table cohorts;
};

void batch_create(struct batch *batch, size_t room);
bool batch_is_full(const struct batch *batch);
/* Copies an event with its text, cuts what is private, and derives its keys. */
void batch_add(struct batch *batch, const struct event *event);
void batch_empty(struct batch *batch);
void batch_free(struct batch *batch);

#endif
