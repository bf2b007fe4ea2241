/*
 * Names, stacks and shapes, each stored once. Those that no slot or mark uses are reclaimed by
 * mark and sweep, so ever-new shapes and generated code do not grow the record.
 */
#include <string.h>

#include "record/internal.h"

enum {
    SMALLEST_NODE_BYTES = 32,
    FIRST_BUCKET_COUNT = 1024,
    FIRST_COLLECTION_BYTES = 900 * 1024,
    UNITS_PER_BLOCK = FORMAT_BLOCK_BYTES / FORMAT_NODE_UNIT,
};

struct node_content {
    enum format_node_kind kind;
    format_ref refs[FORMAT_NODE_REFS];
    const void *payload;
    size_t payload_bytes;
};

/* Each segment is twice the last, so a ref's segment is a matter of its highest bit. */
static format_ref segment_start(unsigned segment)
{
    return ((1U << segment) - 1) * UNITS_PER_BLOCK;
}

static struct format_node *node_at(const struct record_nodes *nodes, format_ref ref)
{
    unsigned segment = 31 - (unsigned)__builtin_clz(ref / UNITS_PER_BLOCK + 1);
    size_t offset = (size_t)(ref - segment_start(segment)) * FORMAT_NODE_UNIT;
    return (struct format_node *)(nodes->segments[segment] + offset);
}

const struct format_node *record_node(const struct record *record, format_ref ref)
{
    return ref ? node_at(&record->nodes, ref) : NULL;
}

static format_ref *bucket_of(const struct record_nodes *nodes, const struct node_content *content)
{
    uint64_t hash = hash_word(content->kind + (content->payload_bytes << 8), content->refs[0]);
    hash = hash_word(hash, (uint64_t)content->refs[1] << 32 | content->refs[2]);
    const unsigned char *bytes = content->payload;
    size_t left = content->payload_bytes;
    for (uint64_t word; left >= sizeof word; left -= sizeof word, bytes += sizeof word) {
        memcpy(&word, bytes, sizeof word);
        hash = hash_word(hash, word);
    }
    uint64_t tail = 0;
    while (left--) {
        tail = tail << 8 | bytes[left];
    }
    return &nodes->buckets[(hash_word(hash, tail) >> 32) & (nodes->bucket_count - 1)];
}

static void rehash(struct record *record)
{
    struct record_nodes *nodes = &record->nodes;
    format_ref *old = nodes->buckets;
    size_t old_count = nodes->bucket_count;
    format_ref *larger = record_allocate(record, 2 * old_count * sizeof *larger);
    if (!larger) {
        return;
    }
    nodes->buckets = larger;
    nodes->bucket_count *= 2;
    for (size_t at = 0; at < old_count; at++) {
        for (format_ref ref = old[at], next; ref; ref = next) {
            struct format_node *node = node_at(nodes, ref);
            struct node_content content = {node->kind,
                                           {node->refs[0], node->refs[1], node->refs[2]},
                                           node->payload,
                                           node->payload_bytes};
            format_ref *bucket = bucket_of(nodes, &content);
            next = node->writer_next;
            node->writer_next = *bucket;
            *bucket = ref;
        }
    }
    record_release(old, old_count * sizeof *old);
}

static bool add_segment(struct record *record)
{
    struct record_nodes *nodes = &record->nodes;
    unsigned segment = nodes->segment_count;
    if (segment == RECORD_NODE_SEGMENTS) {
        record_note_gap(record, "There are too many distinct names and stacks; some are missing.");
        return false;
    }
    nodes->segments[segment] =
        record_add_section(record, FORMAT_SECTION_NODES, (size_t)FORMAT_BLOCK_BYTES << segment);
    if (!nodes->segments[segment]) {
        return false;
    }
    nodes->segment_count++;
    nodes->next_unused = segment ? segment_start(segment) : SMALLEST_NODE_BYTES / FORMAT_NODE_UNIT;
    return true;
}

static format_ref take_node(struct record *record, unsigned size_class)
{
    struct record_nodes *nodes = &record->nodes;
    format_ref ref = nodes->free[size_class];
    if (ref) {
        nodes->free[size_class] = node_at(nodes, ref)->writer_next;
        return ref;
    }
    format_ref units = ((format_ref)SMALLEST_NODE_BYTES << size_class) / FORMAT_NODE_UNIT;
    if (nodes->next_unused + units > segment_start(nodes->segment_count) && !add_segment(record)) {
        return 0;
    }
    ref = nodes->next_unused;
    nodes->next_unused += units;
    return ref;
}

static bool holds(const struct format_node *node, const struct node_content *content)
{
    return node->kind == content->kind && node->payload_bytes == content->payload_bytes &&
           memcmp(node->refs, content->refs, sizeof node->refs) == 0 &&
           memcmp(node->payload, content->payload, content->payload_bytes) == 0;
}

static format_ref intern(struct record *record, const struct node_content *content)
{
    struct record_nodes *nodes = &record->nodes;
    format_ref *bucket = bucket_of(nodes, content);
    for (format_ref ref = *bucket; ref; ref = node_at(nodes, ref)->writer_next) {
        if (holds(node_at(nodes, ref), content)) {
            return ref;
        }
    }
    unsigned size_class = 0;
    while ((size_t)SMALLEST_NODE_BYTES << size_class <
           sizeof(struct format_node) + content->payload_bytes) {
        size_class++;
    }
    format_ref ref = take_node(record, size_class);
    if (!ref) {
        return 0;
    }
    struct format_node *node = node_at(nodes, ref);
    *node = (struct format_node){.kind = (uint8_t)content->kind,
                                 .writer_size_class = (uint8_t)size_class,
                                 .payload_bytes = (uint32_t)content->payload_bytes,
                                 .writer_next = *bucket};
    memcpy(node->refs, content->refs, sizeof node->refs);
    memcpy(node->payload, content->payload, content->payload_bytes);
    *bucket = ref;
    nodes->used_bytes += (size_t)SMALLEST_NODE_BYTES << size_class;
    if (++nodes->count > nodes->bucket_count) {
        rehash(record);
    }
    return ref;
}

/* Follows the first ref in a loop, because that is the one that chains frames. */
static void mark_node(const struct record_nodes *nodes, format_ref ref)
{
    while (ref && !node_at(nodes, ref)->writer_marked) {
        struct format_node *node = node_at(nodes, ref);
        node->writer_marked = 1;
        mark_node(nodes, node->refs[1]);
        mark_node(nodes, node->refs[2]);
        ref = node->refs[0];
    }
}

static void mark_slot(struct format_slot *slot, void *nodes)
{
    mark_node(nodes, slot->site);
    mark_node(nodes, slot->shape);
    mark_node(nodes, slot->label);
    mark_node(nodes, slot->operation);
}

static void sweep(struct record_nodes *nodes)
{
    for (size_t at = 0; at < nodes->bucket_count; at++) {
        for (format_ref *link = &nodes->buckets[at]; *link;) {
            format_ref ref = *link;
            struct format_node *node = node_at(nodes, ref);
            if (node->writer_marked) {
                node->writer_marked = 0;
                link = &node->writer_next;
                continue;
            }
            *link = node->writer_next;
            node->kind = FORMAT_NODE_FREE;
            node->writer_next = nodes->free[node->writer_size_class];
            nodes->free[node->writer_size_class] = ref;
            nodes->used_bytes -= (size_t)SMALLEST_NODE_BYTES << node->writer_size_class;
            nodes->count--;
        }
    }
}

void record_tidy_nodes(struct record *record)
{
    struct record_nodes *nodes = &record->nodes;
    /* A collection visits every slot, so with many slots it waits for more garbage. */
    if (nodes->used_bytes < nodes->collect_at_bytes + record->slot_bytes / 8) {
        return;
    }
    record_each_slot(record, true, mark_slot, nodes);
    const struct format_mark *failure =
        &record->header->marks[FORMAT_MARK_FAILURE][record->marks[FORMAT_MARK_FAILURE].copy];
    mark_node(nodes, failure->site);
    mark_node(nodes, failure->shape);
    stamp(&record->header->collections, atomic_load(&record->header->collections) + 1);
    sweep(nodes);
    memo_clear(record);
    nodes->collect_at_bytes = 2 * nodes->used_bytes > FIRST_COLLECTION_BYTES
                                  ? 2 * nodes->used_bytes
                                  : FIRST_COLLECTION_BYTES;
}

bool nodes_open(struct record *record)
{
    struct record_nodes *nodes = &record->nodes;
    nodes->collect_at_bytes = FIRST_COLLECTION_BYTES;
    nodes->bucket_count = FIRST_BUCKET_COUNT;
    nodes->buckets = record_allocate(record, nodes->bucket_count * sizeof *nodes->buckets);
    return nodes->buckets && add_segment(record);
}

void nodes_close(struct record *record)
{
    if (record->nodes.buckets) {
        record_release(record->nodes.buckets, record->nodes.bucket_count * sizeof(format_ref));
    }
}

format_ref record_bytes(struct record *record, const void *bytes, size_t length)
{
    size_t kept = length < FORMAT_MAX_STRING_BYTES ? length : FORMAT_MAX_STRING_BYTES;
    return intern(record, &(struct node_content){FORMAT_NODE_STRING, {0}, bytes, kept});
}

format_ref record_string(struct record *record, const char *text)
{
    return text ? record_bytes(record, text, strlen(text)) : 0;
}

format_ref record_source_frame(struct record *record, format_ref caller, format_ref file,
                               format_ref function, uint32_t line)
{
    return intern(record,
                  &(struct node_content){
                      FORMAT_NODE_SOURCE_FRAME, {caller, file, function}, &line, sizeof line});
}

format_ref record_native_frame(struct record *record, format_ref caller, format_ref object,
                               format_ref build_id, uint64_t offset)
{
    return intern(
        record, &(struct node_content){
                    FORMAT_NODE_NATIVE_FRAME, {caller, object, build_id}, &offset, sizeof offset});
}

format_ref record_site(struct record *record, format_ref frame, format_ref module)
{
    return intern(record, &(struct node_content){FORMAT_NODE_SITE, {frame, module}, "", 0});
}

format_ref record_shape(struct record *record, format_ref dtype, const int64_t *dimensions,
                        size_t rank)
{
    if (!dimensions || rank > FORMAT_MAX_RANK) {
        return intern(record, &(struct node_content){FORMAT_NODE_DTYPE, {dtype}, "", 0});
    }
    return intern(record, &(struct node_content){
                              FORMAT_NODE_SHAPE, {dtype}, dimensions, rank * sizeof *dimensions});
}
