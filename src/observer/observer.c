/* Opening the observer, and the calls that change its settings. */
#include "observer/observer.h"

#include <errno.h>
#include <stdio.h>

#include "observer/join.h"
#include "os/machine.h"
#include "support/interface.h"

_Static_assert(sizeof(struct observer_section) + sizeof(struct observer) <= OBSERVER_SECTION_BYTES,
               "the writer's state follows the section's own");
_Static_assert(sizeof(struct cell_state) <= sizeof((struct observer_cell *)0)->writer,
               "a cell has room for the writer's state");

static void note_problem(const char *sentence, void *record)
{
    char gap[FORMAT_GAP_BYTES];
    snprintf(gap, sizeof gap, "A setting was ignored: %.230s", sentence);
    record_note_gap(record, gap);
}

static struct observer_settings *find_settings(struct record *record)
{
    struct observer_settings *settings = *process_observer();
    if (!settings && (settings = os_allocate(sizeof *settings))) {
        settings_load(settings, note_problem, record);
        *process_observer() = settings;
    }
    return settings;
}

/* With a seed, forked workers must still differ from their parent and from each other. */
static void seed_choices(struct observer *observer)
{
    int64_t seed = observer->settings->seed;
    bool forked = observer->record->header->flags & FORMAT_FORKED;
    observer->choices = seed == MEMTALLY_UNKNOWN || forked ? os_random() : (uint64_t)seed;
}

static void apply_settings(struct observer *observer)
{
    const struct observer_settings *settings = observer->settings;
    uint64_t one_in = (uint64_t)(settings->sample_loads * settings->sample_executions);
    observer->phase_threshold = one_in ? UINT64_MAX / one_in : 0;
    observer->stale_at_ns = 0;

    struct observer_labels *labels = &observer->section->header.labels[observer->labels_copy ^= 1];
    observer_stamp(observer, &labels->stamp);
    labels->pressure_bytes = settings->pressure_bytes;
    memcpy(labels->release, settings->release, sizeof labels->release);
    memcpy(labels->device_class, settings->device_class, sizeof labels->device_class);
    memcpy(labels->tags, settings->tags, sizeof labels->tags);
    observer_commit(observer);
}

static void set_up(struct record *record, struct observer_section *section,
                   struct observer_settings *settings)
{
    struct observer *observer = (struct observer *)section->writer;
    observer->record = record;
    observer->section = section;
    observer->settings = settings;
    observer->reading =
        (struct observer_reading){MEMTALLY_UNKNOWN, MEMTALLY_UNKNOWN, MEMTALLY_UNKNOWN};
    observer->segments[observer->segment_count++] = section->cells;
    observer->history_least_ns = OBSERVER_HISTORY_LEAST_NS;
    observer->last_load_at = MEMTALLY_UNKNOWN;
    observer->ids = os_random();
    /* So that a key from before a fork or a stop matches no span of this record. */
    observer->serial = observer_draw(&observer->ids) >> (64 - CELL_SERIAL_BITS + 2);
    seed_choices(observer);
    apply_settings(observer);
    section->header.process_id = observer_draw(&observer->ids) | 1;
    section->header.remaining_bytes = section->header.resident_bytes = MEMTALLY_UNKNOWN;
    atomic_store_explicit(&section->header.version, OBSERVER_VERSION, memory_order_release);
    record->observer = observer;
}

static bool add_observer(struct record *record)
{
    int saved_errno = errno;
    struct observer_settings *settings = find_settings(record);
    struct observer_section *section =
        settings ? record_add_section(record, FORMAT_SECTION_OBSERVER, OBSERVER_SECTION_BYTES)
                 : NULL;
    if (section) {
        set_up(record, section, settings);
    }
    errno = saved_errno;
    return section;
}

struct observer *observer_open(struct record *record)
{
    if (!add_observer(record)) {
        process_unlock(record);
        return NULL;
    }
    return record->observer;
}

void observer_join_record(struct record *record)
{
    const struct observer_settings *settings = *process_observer();
    if ((settings && (*settings->release || *settings->tags)) || settings_are_in_environment()) {
        add_observer(record);
    }
}

struct memtally_event observer_new_event(const struct observer *observer)
{
    const struct observer_header *header = &observer->section->header;
    struct memtally_event event =
        event_blank(header->process_id, observer->record->header->identity.pid,
                    &header->labels[observer->labels_copy]);
    event.time_ns = (int64_t)os_wall_ns();
    return event;
}

static int refuse(const char *sentence, char *problem, size_t size)
{
    if (problem) {
        snprintf(problem, size, "%s", sentence);
    }
    return MEMTALLY_ERROR_SETTING;
}

int memtally_observer_start(char *problem, size_t size)
{
    int error;
    struct observer *observer = observer_lock(&error);
    if (!observer) {
        return error;
    }
    const char *sentence = observer->settings->problem;
    observer_unlock(observer);
    return *sentence ? refuse(sentence, problem, size) : MEMTALLY_OK;
}

int memtally_configure(const char *name, const char *value, char *problem, size_t size)
{
    int error = MEMTALLY_ERROR_ARGUMENT;
    struct observer *observer = name && value ? observer_lock(&error) : NULL;
    if (!observer) {
        return error;
    }
    int saved_errno = errno;
    char sentence[FORMAT_GAP_BYTES];
    bool accepted = settings_set(observer->settings, name, value, sentence);
    if (accepted) {
        if (strcasecmp(name, "seed") == 0) {
            observer->choices = (uint64_t)observer->settings->seed;
        }
        apply_settings(observer);
    }
    observer_unlock(observer);
    errno = saved_errno;
    return accepted ? MEMTALLY_OK : refuse(sentence, problem, size);
}

int memtally_set_observer(const struct memtally_observer *callbacks)
{
    if (callbacks && !API_REACHES(callbacks, struct memtally_observer, replaces_queue)) {
        return MEMTALLY_ERROR_ARGUMENT;
    }
    int error;
    struct observer *observer = observer_lock(&error);
    if (!observer) {
        return error;
    }
    observer->settings->callbacks = callbacks ? *callbacks : (struct memtally_observer){0};
    observer->stale_at_ns = 0;
    observer_unlock(observer);
    return MEMTALLY_OK;
}
