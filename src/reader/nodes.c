/* Follows refs within a list's private copy of the nodes. */
#include "reader/reader.h"

static const struct format_node *node_at(const struct reader_list *list, format_ref ref)
{
    size_t offset = (size_t)ref * FORMAT_NODE_UNIT;
    if (!ref || offset + sizeof(struct format_node) > list->node_bytes) {
        return NULL;
    }
    const struct format_node *node = (const void *)(list->nodes + offset);
    bool fits = node->payload_bytes <= FORMAT_MAX_STRING_BYTES &&
                node->payload_bytes <= list->node_bytes - offset - sizeof *node;
    return fits ? node : NULL;
}

const struct format_node *reader_node(struct reader_list *list, format_ref ref,
                                      enum format_node_kind kind)
{
    const struct format_node *node = node_at(list, ref);
    if (node && node->kind == kind) {
        return node;
    }
    list->met_bad_ref |= ref != 0;
    return NULL;
}

struct reader_type reader_type(struct reader_list *list, format_ref ref)
{
    const struct format_node *node = node_at(list, ref);
    if (node && node->kind == FORMAT_NODE_SHAPE &&
        node->payload_bytes <= FORMAT_MAX_RANK * sizeof(int64_t)) {
        return (struct reader_type){node->refs[FORMAT_SHAPE_DTYPE],
                                    node->payload_bytes / (uint32_t)sizeof(int64_t),
                                    (const void *)node->payload};
    }
    node = reader_node(list, ref, FORMAT_NODE_DTYPE);
    return (struct reader_type){node ? node->refs[FORMAT_SHAPE_DTYPE] : 0};
}

bool reader_frame(struct reader_list *list, format_ref ref, struct reader_frame *frame)
{
    const struct format_node *node = node_at(list, ref);
    bool native = node && node->kind == FORMAT_NODE_NATIVE_FRAME;
    node = native ? node : reader_node(list, ref, FORMAT_NODE_SOURCE_FRAME);
    if (!node) {
        return false;
    }
    if (node->payload_bytes != (native ? sizeof(uint64_t) : sizeof(uint32_t))) {
        list->met_bad_ref = true;
        return false;
    }
    *frame =
        (struct reader_frame){native, node->refs[FORMAT_FRAME_CALLER],
                              node->refs[FORMAT_FRAME_FILE], node->refs[FORMAT_FRAME_FUNCTION]};
    frame->position = native ? *(const uint64_t *)(const void *)node->payload
                             : *(const uint32_t *)(const void *)node->payload;
    return true;
}
