/* Room for loads and open spans. It doubles, and never moves. */
#include "observer/observer.h"

struct observer_cell *cell_take_unused(struct observer *observer)
{
    unsigned count = observer->segment_count;
    if (observer->unused_cell == cells_in_segment(count - 1)) {
        if (count == OBSERVER_SEGMENTS) {
            record_note_gap(observer->record, "Over 130,000 models and spans were open at once; "
                                              "further ones were not recorded.");
            return NULL;
        }
        observer->segments[count] =
            record_add_section(observer->record, FORMAT_SECTION_OBSERVER,
                               cells_in_segment(count) * sizeof(struct observer_cell));
        if (!observer->segments[count]) {
            return NULL;
        }
        observer->segment_count++;
        observer->unused_cell = 0;
    }
    unsigned segment = observer->segment_count - 1;
    struct observer_cell *cell = &observer->segments[segment][observer->unused_cell];
    cell_state(cell)->number = segment << CELL_INDEX_BITS | observer->unused_cell++;
    return cell;
}
