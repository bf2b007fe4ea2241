/* Copies the observer's sections out of a record, and then works on the copy alone. */
#include "observer/snapshot.h"

#include <stdlib.h>
#include <string.h>

#include "observer/ending.h"
#include "observer/figures.h"
#include "os/os.h"

enum { ATTEMPTS = 8 };

/* Covers a writer that stalls between its look at the clock and its merge. */
#define SETTLING_NS UINT64_C(1000000000)

/* Of two stamped copies, the valid one, or NULL. */
#define VALID_COPY(copies, commit)                                                                 \
    (is_valid((copies)[0].stamp, (copies)[1].stamp, commit)   ? &(copies)[0]                       \
     : is_valid((copies)[1].stamp, (copies)[0].stamp, commit) ? &(copies)[1]                       \
                                                              : NULL)

struct source {
    const struct format_header *header;
    /* All zeros if the record has no observer. Its own cells are not used. */
    struct observer_section *section;
    /* Those in use, in order of key. */
    struct observer_cell *cells;
    size_t cell_count;
    size_t cell_room;
    uint64_t shipped_offset;
};

static bool is_valid(uint64_t stamp, uint64_t other, uint64_t commit)
{
    return stamp && stamp <= commit && (other > commit || other <= stamp);
}

static int compare(uint64_t first, uint64_t second)
{
    return (first > second) - (first < second);
}

static int compare_cells(const void *first, const void *second)
{
    return compare(((const struct observer_cell *)first)->key,
                   ((const struct observer_cell *)second)->key);
}

static int compare_past_spans(const void *first, const void *second)
{
    return compare(((const struct observer_past_span *)first)->began_ns,
                   ((const struct observer_past_span *)second)->began_ns);
}

static int compare_events(const void *first, const void *second)
{
    return compare(((const struct observer_queued *)first)->order,
                   ((const struct observer_queued *)second)->order);
}

static int compare_models(const void *first, const void *second)
{
    return strcmp(((const struct observer_model *)first)->name,
                  ((const struct observer_model *)second)->name);
}

/* False if it has no key, or was reused meanwhile. */
static bool copy_if_whole(void *copy, const void *live, size_t bytes, const format_u64 *live_key)
{
    uint64_t key = atomic_load_explicit(live_key, memory_order_acquire);
    if (key) {
        memcpy(copy, live, bytes);
    }
    atomic_thread_fence(memory_order_acquire);
    return key && atomic_load_explicit(live_key, memory_order_relaxed) == key;
}

static bool copy_cells(struct source *source, const struct observer_cell *cells, size_t count)
{
    for (const struct observer_cell *cell = cells; cell < cells + count; cell++) {
        if (source->cell_count == source->cell_room) {
            source->cell_room = 2 * source->cell_room + 16;
            void *grown = realloc(source->cells, source->cell_room * sizeof *cell);
            if (!grown) {
                return false;
            }
            source->cells = grown;
        }
        struct observer_cell *copy = &source->cells[source->cell_count];
        if (copy_if_whole(copy, cell, sizeof *cell, &cell->key)) {
            copy->name[sizeof copy->name - 1] = '\0';
            source->cell_count++;
        }
    }
    return true;
}

/* The next observer section from entry `*at` on, or NULL. Sections must not overlap. */
static const void *next_section(const struct format_header *header, size_t size, unsigned *at,
                                uint64_t *end, size_t *bytes)
{
    while (*at < header->section_count && *at < FORMAT_MAX_SECTIONS) {
        struct format_section section = header->sections[(*at)++];
        if (section.type != FORMAT_SECTION_OBSERVER) {
            continue;
        }
        if (section.offset % FORMAT_BLOCK_BYTES || section.offset < *end || section.offset > size ||
            section.bytes > size - section.offset) {
            break;
        }
        *end = section.offset + section.bytes;
        *bytes = (size_t)section.bytes;
        return (const char *)header + section.offset;
    }
    return NULL;
}

static void copy_history(struct observer_past_span *copies, const struct observer_past_span *live)
{
    for (size_t at = 0; at < OBSERVER_HISTORY_LENGTH; at++) {
        if (!copy_if_whole(&copies[at], &live[at], sizeof *live, &live[at].key)) {
            copies[at].key = 0;
        }
    }
}

/* A change that is committed meanwhile may tear the copy, so then it is taken again. */
static bool copy_sections(struct source *source, size_t size)
{
    bool copied = true;
    bool torn = true;
    for (unsigned attempt = 0; copied && torn && attempt < ATTEMPTS; attempt++) {
        unsigned at = 0;
        uint64_t end = FORMAT_BLOCK_BYTES;
        size_t bytes;
        const struct observer_section *live = next_section(source->header, size, &at, &end, &bytes);
        if (!live || bytes < sizeof *live || live->header.version != OBSERVER_VERSION) {
            break;
        }
        source->shipped_offset = (uintptr_t)&live->header.shipped - (uintptr_t)source->header;
        uint64_t commit = live->header.commit;
        memcpy(source->section, live, sizeof *live);
        source->section->header.commit = commit;
        source->cell_count = 0;
        copy_history(source->section->history, live->history);
        copied = copy_cells(source, live->cells, OBSERVER_FIRST_CELLS);
        for (const void *more; (more = next_section(source->header, size, &at, &end, &bytes));) {
            copied = copied && copy_cells(source, more, bytes / sizeof(struct observer_cell));
        }
        torn = live->header.commit != commit;
        /* A busy writer may outlast every attempt: then its reused slots are left out. */
        for (unsigned slot = 0; torn && slot < OBSERVER_QUEUE_SLOTS; slot++) {
            if (live->queue[slot].born != source->section->queue[slot].born) {
                source->section->queue[slot].born = 0;
            }
        }
    }
    if (copied && source->cell_count) {
        qsort(source->cells, source->cell_count, sizeof *source->cells, compare_cells);
    }
    return copied;
}

static bool is_loaded(const struct source *source, const struct observer_cell *cell)
{
    return cell->kind == OBSERVER_CELL_LOAD && cell->load.unloaded > source->section->header.commit;
}

static void list_spans(const struct source *source, struct observer_snapshot *snapshot)
{
    for (size_t at = 0; at < source->cell_count; at++) {
        const struct observer_cell *cell = &source->cells[at];
        const struct observer_cell *named = cell;
        if (cell->kind == MEMTALLY_EVENT_COMPILE || cell->kind == MEMTALLY_EVENT_EXECUTE) {
            named = bsearch(&(struct observer_cell){.key = cell->span.load}, source->cells,
                            source->cell_count, sizeof *cell, compare_cells);
            if (!named || named->kind != OBSERVER_CELL_LOAD) {
                continue;
            }
        } else if (cell->kind != MEMTALLY_EVENT_PHASE) {
            continue;
        }
        struct observer_open_span *span = &snapshot->spans[snapshot->span_count++];
        span->kind = (enum memtally_event_kind)cell->kind;
        span->key = cell->key;
        span->span = cell->span;
        memcpy(span->name, named->name, sizeof span->name);
        if (named != cell) {
            span->load = named->load;
        }
    }
}

static void list_history(const struct source *source, struct observer_snapshot *snapshot)
{
    for (size_t at = 0; at < OBSERVER_HISTORY_LENGTH; at++) {
        const struct observer_past_span *span = &source->section->history[at];
        if (span->key && span->kind >= MEMTALLY_EVENT_COMPILE &&
            span->kind <= MEMTALLY_EVENT_PHASE && span->began_ns < span->ended_ns) {
            struct observer_past_span *copy = &snapshot->history[snapshot->history_count++];
            *copy = *span;
            copy->name[sizeof copy->name - 1] = '\0';
        }
    }
    qsort(snapshot->history, snapshot->history_count, sizeof *snapshot->history,
          compare_past_spans);
}

static void add_model(struct observer_snapshot *snapshot, const char *name,
                      const struct observer_counts *counts)
{
    struct observer_model *model = &snapshot->models[snapshot->model_count++];
    memcpy(model->name, name, sizeof model->name - 1);
    model->counts = counts_none();
    counts_add(&model->counts, counts);
}

static void join_models_by_name(struct observer_snapshot *snapshot)
{
    struct observer_model *models = snapshot->models;
    size_t count = 0;
    qsort(models, snapshot->model_count, sizeof *models, compare_models);
    for (size_t at = 0; at < snapshot->model_count; at++) {
        if (count && compare_models(&models[count - 1], &models[at]) == 0) {
            counts_add(&models[count - 1].counts, &models[at].counts);
        } else {
            models[count++] = models[at];
        }
    }
    snapshot->model_count = count;
}

static void list_models(const struct source *source, struct observer_snapshot *snapshot)
{
    for (size_t at = 0; at < OBSERVER_ROWS; at++) {
        const struct observer_row *row = &source->section->rows[at];
        const struct observer_row_copy *copy =
            VALID_COPY(row->copies, source->section->header.commit);
        if (copy) {
            add_model(snapshot, row->name, &copy->counts);
        }
    }
    for (size_t at = 0; at < source->cell_count; at++) {
        if (is_loaded(source, &source->cells[at])) {
            add_model(snapshot, source->cells[at].name, &source->cells[at].load.counts);
        }
    }
    join_models_by_name(snapshot);
    memcpy(snapshot->milestone_events, source->section->header.milestone_events,
           sizeof snapshot->milestone_events);
    bool covers_arrays = figures_cover_arrays(source->header);
    bool covers_blocks = figures_cover_blocks(source->header);
    for (size_t at = 0; at < snapshot->model_count; at++) {
        struct observer_counts *counts = &snapshot->models[at].counts;
        counts->peak_array_bytes = covers_arrays ? counts->peak_array_bytes : MEMTALLY_UNKNOWN;
        counts->peak_block_bytes = covers_blocks ? counts->peak_block_bytes : MEMTALLY_UNKNOWN;
        if (!covers_arrays && !covers_blocks) {
            counts->growth_bytes = MEMTALLY_UNKNOWN;
        }
    }
}

static void end_texts(struct memtally_event *event)
{
#define END_TEXT(field) event->field[sizeof event->field - 1] = '\0'
    END_TEXT(name);
    END_TEXT(release);
    END_TEXT(device_class);
    END_TEXT(tags);
    END_TEXT(error_type);
    END_TEXT(error_message);
#undef END_TEXT
}

static void list_events(const struct source *source, bool running,
                        struct observer_snapshot *snapshot)
{
    uint64_t commit = source->section->header.commit;
    uint64_t now_ns = os_monotonic_ns();
    for (size_t at = 0; at < OBSERVER_QUEUE_SLOTS; at++) {
        const struct observer_slot *slot = &source->section->queue[at];
        if (slot->born && slot->born <= commit && commit < slot->died &&
            observer_kind_name(slot->event.kind) && observer_reason_name(slot->event.reason)) {
            struct observer_queued *queued = &snapshot->events[snapshot->event_count++];
            *queued = (struct observer_queued){
                .event = slot->event,
                .order = slot->born,
                .taken = slot->taken,
                .unsettled = running && slot->merges_until_ns &&
                             now_ns < slot->merges_until_ns + SETTLING_NS,
            };
            end_texts(&queued->event);
        }
    }
    qsort(snapshot->events, snapshot->event_count, sizeof *snapshot->events, compare_events);
    const struct observer_losses *losses = VALID_COPY(source->section->header.losses, commit);
    if (losses) {
        memcpy(&snapshot->losses, losses, sizeof *losses);
        uint64_t lost = observer_count_lost(losses);
        uint64_t told = source->section->header.told_losses;
        snapshot->untold_losses = lost > told ? lost - told : 0;
    }
}

static bool owes_final_count(const struct source *source, const struct observer_cell *cell)
{
    return is_loaded(source, cell) && cell->load.weight > 0;
}

static void derive_events(const struct source *source, bool running,
                          struct observer_snapshot *snapshot)
{
    static const struct observer_labels NO_LABELS;
    const struct observer_header *header = &source->section->header;
    const struct observer_labels *labels = VALID_COPY(header->labels, header->commit);
    labels = labels ? labels : &NO_LABELS;
    snapshot->ending = ending_of(source->header, header, labels, snapshot);
    for (size_t at = 0; !running && at < source->cell_count; at++) {
        if (owes_final_count(source, &source->cells[at])) {
            struct observer_queued *queued = &snapshot->events[snapshot->event_count++];
            queued->order = header->commit + 1;
            queued->event = event_blank(snapshot->ending.process_id, snapshot->ending.pid, labels);
            queued->event.time_ns = snapshot->ending.time_ns;
            event_make_final(&queued->event, &source->cells[at]);
            event_mask(&queued->event, source->header);
        }
    }
}

static struct observer_snapshot *allocate_snapshot(const struct source *source)
{
    size_t event_room = OBSERVER_QUEUE_SLOTS;
    for (size_t at = 0; at < source->cell_count; at++) {
        event_room += owes_final_count(source, &source->cells[at]);
    }
    struct observer_snapshot *snapshot = calloc(1, sizeof *snapshot);
    if (snapshot) {
        snapshot->spans = calloc(source->cell_count + 1, sizeof *snapshot->spans);
        snapshot->models = calloc(source->cell_count + OBSERVER_ROWS, sizeof *snapshot->models);
        snapshot->events = calloc(event_room, sizeof *snapshot->events);
        if (snapshot->spans && snapshot->models && snapshot->events) {
            return snapshot;
        }
    }
    observer_snapshot_free(snapshot);
    return NULL;
}

struct observer_snapshot *observer_snapshot_read(const void *record, size_t size, bool running)
{
    if (size < sizeof(struct format_header)) {
        return NULL;
    }
    struct source source = {.header = record, .section = calloc(1, sizeof *source.section)};
    struct observer_snapshot *snapshot =
        source.section && copy_sections(&source, size) ? allocate_snapshot(&source) : NULL;
    if (snapshot) {
        snapshot->shipped_offset = source.shipped_offset;
        list_spans(&source, snapshot);
        list_history(&source, snapshot);
        list_models(&source, snapshot);
        list_events(&source, running, snapshot);
        derive_events(&source, running, snapshot);
    }
    free(source.cells);
    free(source.section);
    return snapshot;
}

void observer_snapshot_free(struct observer_snapshot *snapshot)
{
    if (snapshot) {
        free(snapshot->spans);
        free(snapshot->models);
        free(snapshot->events);
        free(snapshot);
    }
}
