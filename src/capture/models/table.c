/* The record's lock guards the table. A forked child keeps it, as it keeps the models. */
#include <stdlib.h>

#include "capture/models/models.h"

enum { BUCKET_BITS = 12 };

static struct known_model *buckets[1 << BUCKET_BITS];

static struct known_model **link_to(const void *object)
{
    struct known_model **link = &buckets[(uintptr_t)object * HASH_MULTIPLIER >> (64 - BUCKET_BITS)];
    while (*link && (*link)->object != object) {
        link = &(*link)->next;
    }
    return link;
}

/* Not process_lock, which would give a forked child a record just to drop a model. */
static struct lock *lock_table(void)
{
    struct lock *lock = &process_record->lock;
    lock_acquire(lock);
    return lock;
}

struct known_model *models_find(const void *object)
{
    struct lock *lock = lock_table();
    struct known_model *known = *link_to(object);
    lock_release(lock);
    return known;
}

struct known_model *models_open(const char *name)
{
    struct known_model *known = calloc(1, sizeof *known);
    if (known && memtally_model_open(name, &known->model) != MEMTALLY_OK) {
        free(known);
        return NULL;
    }
    return known;
}

void models_insert(struct known_model *known, const void *object)
{
    struct lock *lock = lock_table();
    struct known_model **link = link_to(object);
    known->object = object;
    known->next = *link;
    *link = known;
    lock_release(lock);
}

void models_close(struct known_model *known)
{
    if (!known) {
        return;
    }
    struct lock *lock = lock_table();
    struct known_model **link = link_to(known->object);
    while (*link && *link != known) {
        link = &(*link)->next;
    }
    if (*link) {
        *link = known->next;
    }
    lock_release(lock);
    memtally_model_close(known->model);
    if (known->release) {
        known->release(known->data);
    }
    free(known);
}
