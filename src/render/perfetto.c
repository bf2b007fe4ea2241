/* A Perfetto trace: counters for the job and each process, and spans as slices. */
#include <stdlib.h>

#include "analysis/dictionary.h"
#include "analysis/intervals.h"
#include "perfetto.pb-c.h"
#include "render/export.h"
#include "render/layout.h"
#include "render/protobuf.h"
#include "render/text.h"
#include "support/memory.h"
#include "watch/parts.h"

/* A track's id is its owner's, plus its number there. The job is owner 0. */
enum { TRACKS_PER_OWNER = 256, FIRST_LANE = 16, SEQUENCE = 1 };

struct writer {
    ProtobufCBuffer sink;
    FILE *out;
    const struct analysis *analysis;
    struct dictionary declared;
};

static void append(ProtobufCBuffer *sink, size_t length, const uint8_t *bytes)
{
    fwrite(bytes, 1, length, ((struct writer *)sink)->out);
}

#define WRITE(writer, ...)                                                                         \
    perfetto__trace__pack_to_buffer(                                                               \
        &MESSAGE(Perfetto__Trace, perfetto__trace,                                                 \
                 &MESSAGE(Perfetto__Packet, perfetto__packet, .sequence = SEQUENCE, __VA_ARGS__)), \
        &(writer)->sink)
#define TRACK(...) &MESSAGE(Perfetto__Track, perfetto__track, __VA_ARGS__)
#define EVENT(...) &MESSAGE(Perfetto__Event, perfetto__event, __VA_ARGS__)

static uint64_t track_of(const struct writer *writer, const struct analysis_process *process)
{
    return (uint64_t)(process - writer->analysis->processes + 1) * TRACKS_PER_OWNER;
}

/* Only the first call for a track writes anything. */
static void declare(struct writer *writer, uint64_t track, const char *name, bool is_counter)
{
    size_t known = writer->declared.count;
    if (dictionary_add(&writer->declared, &track, sizeof track) < known) {
        return;
    }
    Perfetto__Counter bytes =
        MESSAGE(Perfetto__Counter, perfetto__counter, PERFETTO__COUNTER__UNIT__BYTES);
    uint64_t owner = track - track % TRACKS_PER_OWNER;
    WRITE(writer, .track = TRACK(.uuid = track, .name = (char *)name, .has_parent_uuid = owner != 0,
                                 .parent_uuid = owner, .counter = is_counter ? &bytes : NULL));
}

static void write_event(struct writer *writer, uint64_t time_ns, Perfetto__Event *event)
{
    WRITE(writer, .has_timestamp = true, .timestamp = time_ns, .event = event);
}

struct reading {
    const char *name;
    uint64_t bytes;
};

static void write_readings(struct writer *writer, uint64_t owner, uint64_t monotonic_ns,
                           const struct reading *readings, size_t count)
{
    for (size_t at = 0; at < count; at++) {
        if (readings[at].bytes <= INT64_MAX) {
            declare(writer, owner + at + 1, readings[at].name, true);
            write_event(writer, bytes_over(monotonic_ns, writer->analysis->start_monotonic_ns),
                        EVENT(.type = PERFETTO__EVENT__TYPE__COUNTER, .track_uuid = owner + at + 1,
                              .has_value = true, .value = (int64_t)readings[at].bytes));
        }
    }
}

static void write_job(struct writer *writer, const struct reader_watch *watch)
{
    for (size_t at = 0; at < watch->point_count; at++) {
        const struct watch_point *point = &watch->points[at];
        struct reading readings[] = {{"Job: resident", point->resident_bytes},
                                     {"Job: arrays in host memory", point->array_bytes},
                                     {"Job: arrays on devices", point->device_array_bytes},
                                     {"Job: large heap blocks", point->heap_bytes},
                                     {"Job: room left", point->remaining_bytes},
                                     {"Job: GPU memory by the driver's count", point->gpu_bytes}};
        write_readings(writer, 0, point->monotonic_ns, readings, COUNT_OF(readings));
    }
}

static void write_process(struct writer *writer, const struct analysis_process *process)
{
    uint64_t track = track_of(writer, process);
    char *title = layout_escape(process->title ? process->title : "");
    WRITE(writer,
          .track = TRACK(.uuid = track, .process = &MESSAGE(Perfetto__Process, perfetto__process,
                                                            (int32_t)process->pid, title)));
    free(title);
    for (uint32_t at = 0; process->watched && at < process->watched->series.count; at++) {
        const struct watch_series_point *point = &process->watched->series.points[at];
        struct reading readings[] = {{"resident", point->resident_bytes},
                                     {"arrays in host memory", point->array_bytes},
                                     {"arrays on devices", point->device_array_bytes},
                                     {"large heap blocks", point->heap_bytes},
                                     {"private", point->private_bytes}};
        write_readings(writer, track, point->monotonic_ns, readings, COUNT_OF(readings));
    }
}

static void write_interval(struct writer *writer, const struct interval *interval)
{
    uint64_t track = track_of(writer, interval->process) + FIRST_LANE + interval->lane;
    declare(writer, track, "spans", false);
    char *words = must_format("%s %s%s", interval->kind, interval->name,
                              interval->is_open      ? " (open)"
                              : interval->has_failed ? " (failed)"
                                                     : "");
    char *name = layout_escape(words);
    Perfetto__Annotation *peak = &MESSAGE(Perfetto__Annotation, perfetto__annotation,
                                          interval->peak_array_bytes, "peak_array_bytes");
    write_event(writer, interval->begin_ns,
                EVENT(.type = PERFETTO__EVENT__TYPE__BEGIN, .track_uuid = track, .name = name,
                      .n_annotation = interval->peak_array_bytes != FORMAT_UNKNOWN,
                      .annotation = &peak));
    write_event(writer, interval->end_ns,
                EVENT(.type = PERFETTO__EVENT__TYPE__END, .track_uuid = track));
    free(name);
    free(words);
}

static void write_ending(struct writer *writer)
{
    uint64_t duration_ns = analysis_duration_ns(writer->analysis);
    char *headline = render_headline(writer->analysis);
    char *name = layout_escape(headline);
    declare(writer, FIRST_LANE, "Job", false);
    write_event(
        writer, duration_ns == FORMAT_UNKNOWN ? 0 : duration_ns,
        EVENT(.type = PERFETTO__EVENT__TYPE__INSTANT, .track_uuid = FIRST_LANE, .name = name));
    free(name);
    free(headline);
}

void render_perfetto(FILE *out, const struct analysis *analysis)
{
    struct writer writer = {{append}, out, analysis};
    if (analysis->job.watch) {
        write_job(&writer, analysis->job.watch);
    }
    for (size_t at = 0; at < analysis->process_count; at++) {
        write_process(&writer, &analysis->processes[at]);
    }
    struct intervals list = intervals_of(analysis);
    for (size_t at = 0; at < list.count; at++) {
        write_interval(&writer, &list.intervals[at]);
    }
    write_ending(&writer);
    free(list.intervals);
    dictionary_free(&writer.declared);
}
