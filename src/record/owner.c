/* Whose code a stack is in. */
#include "record/record.h"

format_ref record_best_frame(const struct record *record, format_ref site, enum text_owner *owner)
{
    format_ref best = 0;
    *owner = TEXT_OWNER_RUNTIME;
    const struct format_node *frame = record_node(record, site);
    /* A site's frame is in the same place as a frame's caller. */
    for (format_ref ref; *owner != TEXT_OWNER_USER && frame &&
                         (frame = record_node(record, ref = frame->refs[FORMAT_FRAME_CALLER]));) {
        const struct format_node *file = record_node(record, frame->refs[FORMAT_FRAME_FILE]);
        if (frame->kind != FORMAT_NODE_SOURCE_FRAME || !file) {
            continue;
        }
        enum text_owner its = text_owner_of((const char *)file->payload, file->payload_bytes);
        if (!best || its > *owner) {
            best = ref;
            *owner = its;
        }
    }
    return best;
}
