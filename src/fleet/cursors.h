/*
 * How far each source has been shipped to each store. A cursor is saved only after its events
 * are stored, so losing one costs a second sending and nothing else.
 */
#ifndef MEMTALLY_FLEET_CURSORS_H
#define MEMTALLY_FLEET_CURSORS_H

#include <stdint.h>

#include "fleet/error.h"

/* Each kind of source gives the fields its own meaning. One that was never saved is zeros. */
struct cursor {
    int64_t position;
    int64_t count;
    int64_t check;
    int64_t stamp;
};

struct cursors;

/* Returns NULL on failure. The rest take NULL, and then remember nothing. */
struct cursors *cursors_open(int64_t store, struct fleet_error *error);
struct cursor cursors_get(struct cursors *cursors, const char *path, int64_t part);
/* What is put between these two is saved together. */
void cursors_begin(struct cursors *cursors);
void cursors_put(struct cursors *cursors, const char *path, int64_t part, struct cursor cursor);
bool cursors_commit(struct cursors *cursors, struct fleet_error *error);
/* Forgets the files that have gone. */
void cursors_tidy(struct cursors *cursors);
void cursors_close(struct cursors *cursors);

#endif
