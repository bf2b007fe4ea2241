/* Arithmetic on counts and events, which the writer and the reader must do alike. */
#ifndef MEMTALLY_OBSERVER_FIGURES_H
#define MEMTALLY_OBSERVER_FIGURES_H

#include <stdbool.h>

#include "observer/format.h"

static inline void raise_to(int64_t *figure, int64_t other)
{
    if (other > *figure) {
        *figure = other;
    }
}

/* The counts of a model that has done nothing. */
struct observer_counts counts_none(void);
void counts_add(struct observer_counts *sum, const struct observer_counts *more);

/* Whether anything tells the record of arrays, or of blocks. If not, their sum means nothing. */
bool figures_cover_arrays(const struct format_header *header);
bool figures_cover_blocks(const struct format_header *header);

/* An event with no kind, of weight 1, whose figures are all unknown. */
struct memtally_event event_blank(uint64_t process_id, uint32_t pid,
                                  const struct observer_labels *labels);
void event_set_load(struct memtally_event *event, const struct observer_load *load);
/* Makes a blank event the final count of a load. */
void event_make_final(struct memtally_event *event, const struct observer_cell *load);
/* Turns the figures that the record does not cover into unknowns. */
void event_mask(struct memtally_event *event, const struct format_header *header);

#endif
