/* A pprof heap profile. Protobuf messages add up when joined, so it is written in small pieces. */
#include <inttypes.h>
#include <stdlib.h>
#include <zlib.h>

#include "analysis/dictionary.h"
#include "analysis/phrases.h"
#include "analysis/stacks.h"
#include "pprof.pb-c.h"
#include "render/export.h"
#include "render/layout.h"
#include "render/protobuf.h"
#include "support/memory.h"

enum { GZIP_WINDOW_BITS = 15 + 16, DEFLATE_MEMORY_LEVEL = 8, MAPPING_ID = 1 };

struct writer {
    ProtobufCBuffer sink;
    FILE *out;
    z_stream stream;
    struct dictionary strings;
    struct dictionary functions;
    struct dictionary locations;
};

static void compress_input(struct writer *writer, int flush)
{
    unsigned char chunk[16384];
    do {
        writer->stream.next_out = chunk;
        writer->stream.avail_out = sizeof chunk;
        deflate(&writer->stream, flush);
        fwrite(chunk, 1, sizeof chunk - writer->stream.avail_out, writer->out);
    } while (!writer->stream.avail_out);
}

static void append(ProtobufCBuffer *sink, size_t length, const uint8_t *bytes)
{
    struct writer *writer = (struct writer *)sink;
    writer->stream.next_in = (uint8_t *)bytes;
    writer->stream.avail_in = (unsigned)length;
    compress_input(writer, Z_NO_FLUSH);
}

#define WRITE(writer, ...)                                                                         \
    pprof__profile__pack_to_buffer(&MESSAGE(Pprof__Profile, pprof__profile, __VA_ARGS__),          \
                                   &(writer)->sink)

static uint64_t string_index(struct writer *writer, const char *text)
{
    size_t known = writer->strings.count;
    uint32_t index = dictionary_add_text(&writer->strings, text);
    if (index == known) {
        char *escaped = layout_escape(text ? text : "");
        WRITE(writer, .n_strings = 1, .strings = &escaped);
        free(escaped);
    }
    return index;
}

static uint64_t function_id(struct writer *writer, const struct analysis_place *frame)
{
    uint64_t key[2];
    key[0] = string_index(writer, stacks_frame_name(frame));
    key[1] = string_index(writer, frame->file ? frame->file : frame->object);
    size_t known = writer->functions.count;
    uint64_t id = dictionary_add(&writer->functions, key, sizeof key) + 1;
    if (id > known) {
        Pprof__Function *function = &MESSAGE(Pprof__Function, pprof__function, id, key[0], key[1]);
        WRITE(writer, .n_function = 1, .function = &function);
    }
    return id;
}

static uint64_t location_id(struct writer *writer, const struct analysis_place *frame)
{
    uint64_t key[] = {function_id(writer, frame), frame->line};
    size_t known = writer->locations.count;
    uint64_t id = dictionary_add(&writer->locations, key, sizeof key) + 1;
    if (id > known) {
        Pprof__Location *location = &MESSAGE(Pprof__Location, pprof__location, id, MAPPING_ID,
                                             &MESSAGE(Pprof__Line, pprof__line, key[0], key[1]));
        WRITE(writer, .n_location = 1, .location = &location);
    }
    return id;
}

static void write_sample(struct writer *writer, const struct stacks_share *share)
{
    struct analysis_place frames[FORMAT_MAX_FRAMES];
    uint64_t locations[FORMAT_MAX_FRAMES];
    size_t depth = stacks_frames(share, frames);
    if (!depth) {
        frames[depth++] = (struct analysis_place){0};
    }
    for (size_t at = 0; at < depth; at++) {
        locations[at] = location_id(writer, &frames[at]);
    }

    const struct analysis_group *group = share->group;
    char *pid = must_format("%" PRIu32, group->process->pid);
    char *type = group->type.dtype || group->type.shape ? phrase_type(&group->type) : NULL;
    const char *tags[][2] = {{"pid", pid},
                             {"kind", analysis_kind_name(group->ledger->kind)},
                             {"device", group->ledger->device},
                             {"type", type},
                             {"role", analysis_role_name(group->role)},
                             {"module", group->module},
                             {"label", group->label},
                             {"operation", group->operation}};
    Pprof__Label labels[COUNT_OF(tags)];
    Pprof__Label *listed[COUNT_OF(tags)];
    size_t count = 0;
    for (size_t at = 0; at < COUNT_OF(tags); at++) {
        if (tags[at][1] && *tags[at][1]) {
            uint64_t key = string_index(writer, tags[at][0]);
            uint64_t text = string_index(writer, tags[at][1]);
            labels[count] = MESSAGE(Pprof__Label, pprof__label, key, text);
            listed[count] = &labels[count];
            count++;
        }
    }
    uint64_t values[] = {share->count, share->bytes};
    Pprof__Sample *sample = &MESSAGE(Pprof__Sample, pprof__sample, depth, locations,
                                     COUNT_OF(values), values, count, listed);
    WRITE(writer, .n_sample = 1, .sample = &sample);
    free(type);
    free(pid);
}

static void write_sample_type(struct writer *writer, const char *name, const char *unit)
{
    uint64_t name_index = string_index(writer, name);
    Pprof__ValueType *type =
        &MESSAGE(Pprof__ValueType, pprof__value_type, name_index, string_index(writer, unit));
    WRITE(writer, .n_sample_type = 1, .sample_type = &type);
}

static void write_heading(struct writer *writer, const struct analysis *analysis)
{
    string_index(writer, "");
    write_sample_type(writer, "inuse_objects", "count");
    write_sample_type(writer, "inuse_space", "bytes");
    /* Saying that its functions are named keeps pprof from looking for the binary. */
    Pprof__Mapping *mapping = &MESSAGE(Pprof__Mapping, pprof__mapping, MAPPING_ID,
                                       string_index(writer, analysis->title), true);
    WRITE(writer, .n_mapping = 1, .mapping = &mapping,
          .has_time_nanos = analysis->start_wall_ns != FORMAT_UNKNOWN,
          .time_nanos = analysis->start_wall_ns);
    for (size_t at = 0; at < analysis->gap_count; at++) {
        uint64_t comment = string_index(writer, analysis->gaps[at]);
        WRITE(writer, .n_comment = 1, .comment = &comment);
    }
}

void render_pprof(FILE *out, const struct analysis *analysis)
{
    struct writer writer = {{append}, out};
    int status = deflateInit2(&writer.stream, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS,
                              DEFLATE_MEMORY_LEVEL, Z_DEFAULT_STRATEGY);
    must(status == Z_OK ? &writer : NULL);
    write_heading(&writer, analysis);
    for (size_t group = 0; group < analysis->group_count; group++) {
        struct stacks stacks = stacks_of_group(&analysis->groups[group]);
        for (size_t at = 0; at < stacks.count; at++) {
            write_sample(&writer, &stacks.shares[at]);
        }
        free(stacks.shares);
    }
    compress_input(&writer, Z_FINISH);
    deflateEnd(&writer.stream);
    dictionary_free(&writer.strings);
    dictionary_free(&writer.functions);
    dictionary_free(&writer.locations);
}
