/* Starts and ends rows. A description is staged first, and then tracked or reported as a failure.
 */
#include "capture/webgpu/describe.h"
#include "exports.h"

enum { MAX_FRAMES = 10, SITE_SEED = 0x6a73, IN_POOL = 1 };
enum { WANTS_FRAMES = 1, WANTS_SAVING = 2 };

static struct {
    enum { STAGED_BUFFER, STAGED_TEXTURE, STAGED_TENSOR } kind;
    uint64_t bytes;
    uint32_t padding;
    uint32_t usage;
    struct webgpu_texture texture;
    const char *dtype;
    int64_t shape[FORMAT_MAX_RANK];
    size_t rank;
    struct memtally_frame frames[MAX_FRAMES];
} staged;

/* An array ledger and its pool's ledger name each other. Ledger 0 is "cpu", which has no pool. */
static struct {
    int partner;
    uint64_t bytes_in_pool;
    uint64_t padding_bytes;
} ledgers[FORMAT_MAX_LEDGERS];

static uint64_t capped(double bytes)
{
    return bytes < (double)FORMAT_MAX_BYTES ? (uint64_t)bytes : FORMAT_MAX_BYTES;
}

EXPORT("stageBuffer") void stage_buffer(double bytes, uint32_t usage)
{
    staged.kind = STAGED_BUFFER;
    staged.bytes = capped(bytes);
    staged.padding = 0;
    staged.usage = usage;
    staged.dtype = NULL;
    staged.rank = 0;
}

/* Returns the texture's bytes, which are unknown if its format is. */
EXPORT("stageTexture")
double stage_texture(const char *format, uint32_t width, uint32_t height, uint32_t depth_or_layers,
                     uint32_t mip_levels, uint32_t samples, bool is_3d, uint32_t usage)
{
    stage_buffer(0, usage);
    staged.texture = (struct webgpu_texture){
        webgpu_format_named(format), width, height, depth_or_layers, mip_levels, samples, is_3d};
    if (!staged.texture.format) {
        memtally_report_gap(WEBGPU_UNKNOWN_FORMAT_GAP);
        return MEMTALLY_UNKNOWN;
    }
    staged.kind = STAGED_TEXTURE;
    staged.bytes = webgpu_texture_bytes(&staged.texture);
    staged.dtype = staged.texture.format->name;
    staged.rank = webgpu_texture_shape(&staged.texture, staged.shape);
    return (double)staged.bytes;
}

EXPORT("stageTensor") void stage_tensor(double bytes, double logical_bytes, const char *dtype)
{
    stage_buffer(bytes, 0);
    double padding = bytes > logical_bytes ? bytes - logical_bytes : 0;
    staged.kind = STAGED_TENSOR;
    staged.padding = padding < UINT32_MAX ? (uint32_t)padding : UINT32_MAX;
    staged.dtype = dtype;
}

EXPORT("stageDimension") void stage_dimension(double size)
{
    if (staged.rank < FORMAT_MAX_RANK) {
        staged.shape[staged.rank++] = (int64_t)size;
    }
}

EXPORT("stageFrame")
void stage_frame(size_t index, const char *file, const char *function, uint32_t line)
{
    staged.frames[index % MAX_FRAMES] = (struct memtally_frame){file, function, line};
}

static struct memtally_description description_of(const char *label, size_t frame_count)
{
    return (struct memtally_description){
        .struct_size = sizeof(struct memtally_description),
        .dtype = staged.dtype,
        .shape = staged.dtype ? staged.shape : NULL,
        .rank = staged.rank,
        .label = label,
        .frames = staged.frames,
        .frame_count = frame_count,
    };
}

EXPORT("pairLedgers") void pair_ledgers(int arrays, int pool)
{
    ledgers[arrays].partner = pool;
    ledgers[pool].partner = arrays;
}

static void report_pool(int ledger)
{
    struct record *record = the_record();
    bool is_pool = record->header->ledgers[ledger].kind == FORMAT_KIND_POOL;
    int arrays = is_pool ? ledgers[ledger].partner : ledger;
    const struct record_ledger *pool = &record->ledgers[ledgers[arrays].partner];
    record->header->ledgers[arrays].pool = (struct format_pool){
        .in_use_bytes = ledgers[arrays].bytes_in_pool,
        .reserved_bytes = pool->live_bytes,
        .peak_reserved_bytes = pool->peak.bytes,
        .limit_bytes = FORMAT_UNKNOWN,
        .largest_free_bytes = FORMAT_UNKNOWN,
    };
}

/* `sign` is 1, or wraps around to subtract. */
static void add_to_figures(const struct format_slot *slot, uint64_t sign)
{
    ledgers[slot->ledger].padding_bytes += sign * slot->padding;
    if (slot->writer_state == IN_POOL) {
        ledgers[slot->ledger].bytes_in_pool += sign * slot->bytes;
    }
    if (ledgers[slot->ledger].partner) {
        report_pool(slot->ledger);
    }
}

uint64_t rows_padding_bytes(int ledger)
{
    const struct record *record = the_record();
    uint64_t bytes = 0;
    for (int at = 0; at < (int)record->ledger_count; at++) {
        bool selected = ledger < 0 ? record->ledgers[at].sum == RECORD_SUM_ARRAYS : at == ledger;
        bytes += selected ? ledgers[at].padding_bytes : 0;
    }
    return bytes;
}

static uint64_t site_key(double site)
{
    return hash_word(SITE_SEED, (uint64_t)site);
}

/* `site` numbers a stack, or is 0. If the record does not know it, this asks for `locate`. */
EXPORT("track") int track(int ledger, double id, const char *label, double site, bool in_pool)
{
    struct record *record = the_record();
    record_tidy_nodes(record);
    const struct webgpu_texture *texture = staged.kind == STAGED_TEXTURE ? &staged.texture : NULL;
    struct record_buffer buffer = {
        .address = address_of(ledger, id),
        .bytes = staged.bytes,
        .site = site > 0 ? record_recall(record, site_key(site)) : 0,
        .label = record_string(record, label),
        .operation = staged.kind == STAGED_TENSOR ? 0 : webgpu_usage(record, staged.usage, texture),
        .padding = staged.padding,
        .ledger = (uint8_t)ledger,
        .writer_state = in_pool ? IN_POOL : 0,
    };
    if (staged.dtype) {
        format_ref dtype = record_string(record, staged.dtype);
        buffer.shape = record_shape(record, dtype, staged.shape, staged.rank);
    }
    struct peaks_before before = peaks_now(ledger);
    const struct format_slot *slot = record_track(record, &buffer);
    if (!slot) {
        return 0;
    }
    peaks_note(ledger, before);
    add_to_figures(slot, 1);
    return (site > 0 && !buffer.site ? WANTS_FRAMES : 0) |
           (copy_is_outgrown(record->ledgers[ledger].live_bytes, ledger) ? WANTS_SAVING : 0);
}

EXPORT("locate") void locate(int ledger, double id, double site, size_t frame_count)
{
    uint64_t address = address_of(ledger, id);
    struct memtally_description description = description_of(NULL, frame_count);
    if (memtally_describe(ledger, address, &description) == MEMTALLY_OK) {
        struct record *record = the_record();
        record_remember(record, site_key(site),
                        record_find(record, (unsigned)ledger, address)->site);
    }
}

EXPORT("describe") void describe(int ledger, double id, const char *label)
{
    struct memtally_description description = description_of(label, 0);
    memtally_describe(ledger, address_of(ledger, id), &description);
}

EXPORT("untrack") void untrack(int ledger, double id)
{
    const struct format_slot *slot =
        record_untrack(the_record(), (unsigned)ledger, address_of(ledger, id));
    if (slot) {
        add_to_figures(slot, UINT64_MAX);
    }
}

static void retract_if_named(struct format_slot *slot, void *address)
{
    if (slot->address == *(uint64_t *)address) {
        peaks_retract(slot);
    }
}

/* For a row, live or ended, whose allocation turns out to have failed. */
EXPORT("retract") void retract(int ledger, double id)
{
    struct record *record = the_record();
    uint64_t address = address_of(ledger, id);
    struct format_slot *slot = record_find(record, (unsigned)ledger, address);
    if (slot) {
        untrack(ledger, id);
        peaks_retract(slot);
    } else {
        record_each_slot(record, true, retract_if_named, &address);
    }
    if (ledgers[ledger].partner) {
        report_pool(ledger);
    }
}

EXPORT("fail") void fail(int ledger, bool is_staged, size_t frame_count)
{
    struct memtally_description description = description_of(NULL, frame_count);
    memtally_report_failure(ledger, is_staged ? (int64_t)staged.bytes : MEMTALLY_UNKNOWN,
                            is_staged ? &description : NULL);
}
