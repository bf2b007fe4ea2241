/* Damaged records get a message or a valid report, and never a crash or a hang. */
#include "record_model.h"
#include "render/json.h"
#include "render/text.h"
#include "scratch_file.h"

static struct record record;
static _Alignas(8) unsigned char original[1 << 19];
static _Alignas(8) unsigned char damaged[sizeof original];
static size_t size;

static struct format_header *const header = (struct format_header *)damaged;

static int make_original(void **state)
{
    (void)state;
    struct model model;
    model_open(&model, 1, 4);
    model_open_record(&record, NULL);
    for (unsigned step = 0; step < 100; step++) {
        model_step(&model, &record, step > 90);
    }
    size = record_copy(&record, original, sizeof original);
    record_close(&record);
    model_close(&model);
    return size + FORMAT_BLOCK_BYTES > sizeof original;
}

static void restore(void)
{
    memcpy(damaged, original, size);
}

static void *section(enum format_section_type type)
{
    unsigned at = 0;
    while (header->sections[at].type != type) {
        at++;
    }
    return damaged + header->sections[at].offset;
}

static struct format_slot *live_slot(void)
{
    struct format_slot *slot = section(FORMAT_SECTION_SLOTS);
    while (slot->died != FORMAT_NEVER || !slot->bytes) {
        slot++;
    }
    return slot;
}

static void save(const char *path, size_t length)
{
    unlink(path);
    FILE *out = must(fopen(path, "w"));
    assert_int_equal(fwrite(damaged, 1, length, out), length);
    fclose(out);
}

/* Renders it both ways. Returns the error, or else the JSON. */
static char *report_on(const char *path, enum analysis_moment at)
{
    char *text;
    struct analysis *analysis = analysis_open(path, &(struct analysis_options){at}, &text);
    if (!analysis) {
        return text;
    }
    size_t length;
    FILE *out = must(open_memstream(&text, &length));
    render_text(out, analysis);
    fclose(out);
    for (size_t index = 0; index < length; index++) {
        assert_true((unsigned char)text[index] >= ' ' || text[index] == '\n');
    }
    free(text);
    out = must(open_memstream(&text, &length));
    render_json(out, analysis);
    fclose(out);
    json_t *parsed = json_loads(text, 0, NULL);
    assert_non_null(parsed);
    json_decref(parsed);
    analysis_free(analysis);
    return text;
}

static void expect(const char *path, size_t length, const char *words)
{
    save(path, length);
    char *text = report_on(path, ANALYSIS_AT_END);
    if (!strstr(text, words)) {
        fail_msg("expected '%s' in: %s", words, text);
    }
    free(text);
    restore();
}

static void every_truncation_is_named(void **path)
{
    restore();
    expect(*path, size, "\"complete\": true");
    for (size_t length = 0; length < size; length += length < 64 ? 1 : 4099) {
        expect(*path, length, "is truncated");
    }
    expect(*path, size - 1, "is truncated");
}

static void each_kind_of_damage_has_its_message(void **path)
{
    restore();
    header->magic[0] = 'x';
    expect(*path, size, "is not a memtally record");
    header->version++;
    expect(*path, size, "is from a newer memtally");
    header->ledger_count = FORMAT_MAX_LEDGERS + 1;
    expect(*path, size, "is corrupt: it has too many ledgers");
    header->sections[1].offset = header->sections[0].offset;
    expect(*path, size, "is corrupt: its sections overlap");
    header->commit = 1;
    expect(*path, size, "is corrupt: a figure is newer");
    live_slot()->bytes--;
    expect(*path, size, "is corrupt: its buffers do not add up");
    live_slot()->born = 0;
    expect(*path, size, "is corrupt: its buffers do not add up");
    live_slot()->ledger = MODEL_LEDGERS;
    expect(*path, size, "is corrupt: it holds an impossible buffer");
    memset(section(FORMAT_SECTION_NODES), 0, FORMAT_BLOCK_BYTES);
    expect(*path, size, "is corrupt: some names and lines are lost");
}

static void unknown_sections_are_skipped(void **path)
{
    restore();
    header->sections[header->section_count++] =
        (struct format_section){.type = 1000, .offset = size, .bytes = FORMAT_BLOCK_BYTES};
    memset(damaged + size, 0xAB, FORMAT_BLOCK_BYTES);
    expect(*path, size + FORMAT_BLOCK_BYTES, "\"complete\": true");
}

static void frames_that_call_themselves_do_not_hang(void **path)
{
    restore();
    unsigned char *nodes = section(FORMAT_SECTION_NODES);
    for (format_ref ref = 4; ref < FORMAT_BLOCK_BYTES / FORMAT_NODE_UNIT;) {
        struct format_node *node = (void *)(nodes + ref * FORMAT_NODE_UNIT);
        if (node->kind == FORMAT_NODE_SOURCE_FRAME) {
            node->refs[FORMAT_FRAME_CALLER] = ref;
            node->refs[FORMAT_FRAME_FILE] = 0;
        }
        ref += 4U << node->writer_size_class;
    }
    expect(*path, size, "\"file\": null");
}

/* Most of a record is zeros that nothing reads, so this aims at the bytes in use. */
static void mutate(uint64_t *random)
{
    static const uint32_t extremes[] = {0, 1, 255, INT32_MAX, UINT32_MAX};
    size_t at;
    do {
        at = random_below(random, size) & ~(size_t)3;
    } while (!memcmp(original + at, &(uint32_t){0}, 4) || !memcmp(original + at, "0000", 4));
    if (random_below(random, 2)) {
        damaged[at + random_below(random, 8)] ^= (unsigned char)(1U << random_below(random, 8));
    } else {
        memcpy(damaged + at, &extremes[random_below(random, COUNT_OF(extremes))], 4);
    }
}

static void random_damage_gives_a_message_or_a_valid_report(void **path)
{
    uint64_t random = 1;
    unsigned reports = 0;
    const unsigned rounds = 1500;
    for (unsigned round = 0; round < rounds; round++) {
        restore();
        for (unsigned count = 0; count <= round % 16; count++) {
            mutate(&random);
        }
        save(*path, size);
        char *text = report_on(*path, round % 3);
        reports += *text == '{';
        assert_true(*text == '{' || strstr(text, *path));
        free(text);
    }
    assert_in_range(reports, rounds / 10, rounds - rounds / 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(every_truncation_is_named),
        SCRATCH_TEST(each_kind_of_damage_has_its_message),
        SCRATCH_TEST(unknown_sections_are_skipped),
        SCRATCH_TEST(frames_that_call_themselves_do_not_hang),
        SCRATCH_TEST(random_damage_gives_a_message_or_a_valid_report),
    };
    return cmocka_run_group_tests(tests, make_original, NULL);
}
