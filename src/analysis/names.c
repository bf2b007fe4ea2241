/* Turns refs into text and lines, each one once. */
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/internal.h"
#include "reader/symbols.h"
#include "support/hash.h"
#include "support/memory.h"
#include "text/text.h"

/* Enough frames to get out of a container's or a wrapper's own code. */
enum { NATIVE_KEY_FRAMES = 6 };

struct name {
    const char *text;
    const char *folded;
    enum text_owner owner;
    bool has_owner;
};

struct analysis_names {
    const struct analysis_options *options;
    /* By ref: a struct name or a struct names_site, as the node's kind says. */
    void **resolved;
    void **owned;
    size_t owned_count;
    void *folded_tree;
    struct symbols *symbols;
};

void names_open(struct analysis_process *process, const struct analysis_options *options)
{
    struct analysis_names *names = process->names = must_allocate(1, sizeof *names);
    names->options = options;
    names->resolved = must_allocate(process->list.node_bytes / FORMAT_NODE_UNIT, sizeof(void *));
}

void names_close(struct analysis_process *process)
{
    struct analysis_names *names = process->names;
    if (!names) {
        return;
    }
    for (size_t at = 0; at < names->owned_count; at++) {
        free(names->owned[at]);
    }
    free(names->owned);
    free(names->resolved);
    tdestroy(names->folded_tree, free);
    symbols_free(names->symbols);
    free(names);
}

static void *resolve(struct analysis_names *names, format_ref ref, size_t bytes)
{
    names->resolved[ref] = must_allocate(1, bytes);
    return *APPEND(names->owned, names->owned_count) = names->resolved[ref];
}

static struct name *name_of(struct analysis_process *process, format_ref ref)
{
    const struct format_node *node = reader_node(&process->list, ref, FORMAT_NODE_STRING);
    struct name *name = node ? process->names->resolved[ref] : NULL;
    if (node && !name) {
        name = resolve(process->names, ref, sizeof *name + node->payload_bytes + 1);
        name->text = memcpy(name + 1, node->payload, node->payload_bytes);
    }
    return name;
}

const char *analysis_string(struct analysis_process *process, format_ref ref)
{
    const struct name *name = name_of(process, ref);
    return name ? name->text : NULL;
}

/* The first index counts layers. Later ones tell the parts of a layer apart, so they stay. */
static char *fold_first_index(const char *text)
{
    for (const char *part = text; !strchr(text, '/');) {
        size_t length = strcspn(part, ".");
        if (length && strspn(part, "0123456789") == length) {
            return must_format("%.*s*%s", (int)(part - text), text, part + length);
        }
        if (!part[length]) {
            break;
        }
        part += length + 1;
    }
    return must(strdup(text));
}

static int by_text(const void *left, const void *right)
{
    return strcmp(left, right);
}

const char *names_label(struct analysis_process *process, format_ref ref)
{
    struct name *name = name_of(process, ref);
    if (!name || !process->names->options->fold_indices) {
        return name ? name->text : NULL;
    }
    if (!name->folded) {
        char *folded = fold_first_index(name->text);
        name->folded = *(char **)must(tsearch(folded, &process->names->folded_tree, by_text));
        if (name->folded != folded) {
            free(folded);
        }
    }
    return name->folded; /* NOLINT(clang-analyzer-unix.Malloc): the tree owns it */
}

struct analysis_type names_type(struct analysis_process *process, format_ref ref)
{
    struct reader_type type = reader_type(&process->list, ref);
    return (struct analysis_type){analysis_string(process, type.dtype), type.shape, type.rank};
}

static format_ref innermost_frame(struct analysis_process *process, format_ref site)
{
    const struct format_node *node = reader_node(&process->list, site, FORMAT_NODE_SITE);
    return node ? node->refs[FORMAT_SITE_FRAME] : 0;
}

static struct analysis_place source_place(struct analysis_process *process,
                                          const struct reader_frame *frame)
{
    return (struct analysis_place){.file = analysis_string(process, frame->file),
                                   .function = analysis_string(process, frame->function),
                                   .line = (uint32_t)frame->position};
}

static int rank_of(struct analysis_process *process, format_ref file)
{
    struct name *name = name_of(process, file);
    if (name && !name->has_owner) {
        name->owner = text_owner_of(name->text, strlen(name->text));
        name->has_owner = true;
    }
    return name ? (int)name->owner : -1;
}

static void choose_place(struct analysis_process *process, format_ref ref, struct names_site *site)
{
    int best = -2;
    unsigned native_count = 0;
    uint64_t native_key = 0;
    struct reader_frame frame;
    for (unsigned depth = 0; depth < FORMAT_MAX_FRAMES && best < TEXT_OWNER_USER &&
                             reader_frame(&process->list, ref, &frame);
         depth++, ref = frame.caller) {
        if (!frame.native && rank_of(process, frame.file) > best) {
            best = rank_of(process, frame.file);
            site->place = source_place(process, &frame);
        } else if (frame.native && native_count++ < NATIVE_KEY_FRAMES) {
            native_key = hash_word(hash_word(native_key, frame.file), frame.position) | 1;
        }
    }
    site->native_key = site->place.file ? 0 : native_key;
}

/* The hooks mark an optimizer's state after a step, and a first step may not get that far. */
static enum format_role role_of(struct analysis_process *process, format_ref innermost)
{
    struct reader_frame frame;
    if (!reader_frame(&process->list, innermost, &frame) || frame.native) {
        return FORMAT_ROLE_UNKNOWN;
    }
    struct analysis_place place = source_place(process, &frame);
    /* From Python 3.11 on, a method's name has its class before it. */
    const char *dot = place.function ? strrchr(place.function, '.') : NULL;
    const char *method = dot ? dot + 1 : place.function;
    return method && strcmp(method, "_init_group") == 0 && place.file &&
                   strstr(place.file, "/torch/optim/")
               ? FORMAT_ROLE_OPTIMIZER_STATE
               : FORMAT_ROLE_UNKNOWN;
}

const struct names_site *names_site(struct analysis_process *process, format_ref ref)
{
    static const struct names_site unknown;
    const struct format_node *node = reader_node(&process->list, ref, FORMAT_NODE_SITE);
    if (!node) {
        return &unknown;
    }
    struct names_site *site = process->names->resolved[ref];
    if (!site) {
        site = resolve(process->names, ref, sizeof *site);
        site->module = names_label(process, node->refs[FORMAT_SITE_MODULE]);
        site->exact_module = analysis_string(process, node->refs[FORMAT_SITE_MODULE]);
        site->role = role_of(process, node->refs[FORMAT_SITE_FRAME]);
        choose_place(process, node->refs[FORMAT_SITE_FRAME], site);
    }
    return site;
}

static struct symbols_name name_native(struct analysis_process *process,
                                       const struct reader_frame *frame)
{
    const struct format_node *build_id =
        reader_node(&process->list, frame->function, FORMAT_NODE_STRING);
    return symbols_find(&process->names->symbols, analysis_string(process, frame->file),
                        build_id ? build_id->payload : NULL, build_id ? build_id->payload_bytes : 0,
                        frame->position);
}

static struct analysis_place native_place(struct analysis_process *process,
                                          const struct reader_frame *frame,
                                          const struct symbols_name *name)
{
    return (struct analysis_place){name->file, name->function,
                                   analysis_string(process, frame->file), name->line};
}

struct analysis_place names_place(struct analysis_process *process, format_ref ref)
{
    const struct names_site *site = names_site(process, ref);
    struct analysis_place place = site->place;
    struct reader_frame frame;
    ref = site->native_key ? innermost_frame(process, ref) : 0;
    for (unsigned depth = 0; depth < FORMAT_MAX_FRAMES && reader_frame(&process->list, ref, &frame);
         depth++, ref = frame.caller) {
        if (!frame.native || symbols_is_allocator(analysis_string(process, frame.file))) {
            continue;
        }
        struct symbols_name name = name_native(process, &frame);
        if (!name.is_library_code) {
            return native_place(process, &frame, &name);
        }
        if (!place.object) {
            place = native_place(process, &frame, &name);
        }
    }
    return place;
}

size_t analysis_stack(struct analysis_process *process, format_ref site,
                      struct analysis_place frames[FORMAT_MAX_FRAMES])
{
    size_t count = 0;
    struct reader_frame frame;
    for (format_ref ref = innermost_frame(process, site);
         count < FORMAT_MAX_FRAMES && reader_frame(&process->list, ref, &frame);
         ref = frame.caller) {
        if (frame.native) {
            struct symbols_name name = name_native(process, &frame);
            frames[count++] = native_place(process, &frame, &name);
        } else {
            frames[count++] = source_place(process, &frame);
        }
    }
    return count;
}

bool names_stack_has_file(struct analysis_process *process, format_ref ref, const char *part)
{
    const struct format_node *node = reader_node(&process->list, ref, FORMAT_NODE_SITE);
    struct reader_frame frame = {.caller = node ? node->refs[FORMAT_SITE_FRAME] : 0};
    for (unsigned depth = 0;
         depth < FORMAT_MAX_FRAMES && reader_frame(&process->list, frame.caller, &frame); depth++) {
        const char *file = analysis_string(process, frame.file);
        if (file && strstr(file, part)) {
            return true;
        }
    }
    return false;
}

struct source_line analysis_source(const struct analysis_process *process,
                                   const struct analysis_place *place)
{
    return source_read_line(&process->file->record.identity,
                            process->names ? process->names->options->cells : NULL, place->file,
                            place->line);
}
