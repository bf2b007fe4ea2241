/*
 * Which line of one run is which line of another. A record holds no source, and the first run's
 * has usually been edited away, so lines are known by their order and by what they allocate.
 */
#include <stdlib.h>
#include <string.h>

#include "analysis/comparison.h"
#include "analysis/dictionary.h"
#include "support/hash.h"
#include "support/memory.h"

enum {
    /* Aligning is quadratic. A function with more pairs of lines is left to the later rounds. */
    MOST_PAIRS = 1 << 22,
    /* Only so many of a run's largest lines are looked up in the source. */
    MOST_QUOTED = 2000,
};

/* How much each likeness counts towards two lines being one. */
enum { SAME_TEXT = 64, SAME_BUFFERS = 16, SAME_SORT = 8, SAME_TOTAL = 4, USUAL_SHIFT = 3 };

/* Equal text has equal numbers, and 0 is for none. */
struct entry {
    const struct lines_line *line;
    struct entry *partner;
    unsigned side;
    uint32_t number;
    uint32_t path;
    /* What is left of the path once the files of the two runs are paired. */
    uint32_t file;
    uint32_t function;
    uint32_t ledger;
    uint32_t text;
    /* The text up to its first assignment or call, which most edits leave alone. */
    uint32_t opening;
    /* Of its largest group: the dtype and operator; then those with shape and names. */
    uint32_t sort;
    uint32_t buffers;
    /* Entries can be paired only if this is equal. It differs from round to round. */
    uint32_t scope;
};

struct matcher {
    struct dictionary words;
    struct entry *entries;
    size_t count;
};

#define NUMBER_OF(matcher, ...)                                                                    \
    dictionary_add(&(matcher)->words, (uint32_t[]){__VA_ARGS__}, sizeof((uint32_t[]){__VA_ARGS__}))

static uint32_t word(struct matcher *matcher, const char *text)
{
    return dictionary_add_text(&matcher->words, text);
}

static void add_entry(struct matcher *matcher, unsigned side, const struct lines_line *line,
                      bool is_quoted)
{
    const struct analysis_group *group = line->largest;
    const struct analysis_place *place = &group->place;
    struct source_line source =
        is_quoted ? analysis_source(group->process, place) : (struct source_line){SOURCE_WITHHELD};
    uint32_t names[] = {word(matcher, group->ledger->device), word(matcher, group->type.dtype),
                        word(matcher, group->operation), word(matcher, group->module),
                        word(matcher, group->label)};
    uint32_t shape = group->type.shape ? dictionary_add(&matcher->words, group->type.shape,
                                                        group->type.rank * sizeof(int64_t))
                                       : 0;
    uint32_t sort = NUMBER_OF(matcher, names[1], names[2]);
    *APPEND(matcher->entries, matcher->count) = (struct entry){
        .line = line,
        .side = side,
        .number = place->line,
        .path = word(matcher, place->file),
        .function = word(matcher, place->function),
        .ledger = NUMBER_OF(matcher, names[0], group->ledger->kind),
        .text = word(matcher, source.text),
        .opening = dictionary_add(&matcher->words, source.text, strcspn(source.text, "=(")),
        .sort = sort,
        .buffers = NUMBER_OF(matcher, sort, shape, names[3], names[4]),
    };
}

/* ---- Files ---- */

/* The last `depth` parts of a path, or NULL if it has fewer. */
static const char *path_end(const char *path, unsigned depth)
{
    for (const char *at = path + strlen(path); at > path; at--) {
        if (at[-1] == '/' && !--depth) {
            return at;
        }
    }
    return depth == 1 ? path : NULL;
}

/* For depth 0, a run's script goes by one name, whatever it is called. */
static const char *file_key(const struct comparison *comparison, const struct entry *entry,
                            unsigned depth)
{
    const char *path = entry->line->largest->place.file;
    const char *title = comparison->runs[entry->side]->title;
    if (path && !depth) {
        return title && strcmp(basename(path), title) == 0 ? "/" : NULL;
    }
    return path ? path_end(path, depth) : NULL;
}

/* Pairs files whose paths end alike, longest endings first, so that checkouts may differ. */
static void pair_files(struct matcher *matcher, const struct comparison *comparison)
{
    enum { DEEPEST = 16 };
    for (unsigned depth = DEEPEST + 1; depth--;) {
        struct dictionary keys = {0};
        unsigned *sides = must_allocate(matcher->count, sizeof *sides);
        for (unsigned pass = 0; pass < 2; pass++) {
            for (size_t at = 0; at < matcher->count; at++) {
                struct entry *entry = &matcher->entries[at];
                const char *key = entry->file ? NULL : file_key(comparison, entry, depth);
                if (key && !pass) {
                    sides[dictionary_add_text(&keys, key)] |= 1U << entry->side;
                } else if (key && sides[dictionary_add_text(&keys, key)] == 3) {
                    entry->file = word(matcher, key);
                }
            }
        }
        free(sides);
        dictionary_free(&keys);
    }
    for (struct entry *entry = matcher->entries; entry < matcher->entries + matcher->count;
         entry++) {
        entry->file = entry->file ? entry->file : entry->path;
    }
}

/* ---- Lines ---- */

struct span {
    struct entry **entries;
    size_t count;
};

static void pair(struct entry *before, struct entry *after)
{
    before->partner = after;
    after->partner = before;
}

static int64_t shift_of(const struct entry *before, const struct entry *after)
{
    return (int64_t)after->number - before->number;
}

static uint32_t likeness(const struct entry *before, const struct entry *after)
{
    /* Both runs can quote the same path only if the file was the same for both. */
    if (before->text && after->text && before->path == after->path) {
        return before->number == after->number ? SAME_TEXT : 0;
    }
    bool is_quoted = before->text && after->text;
    bool is_alike = is_quoted ? before->opening == after->opening : before->sort == after->sort;
    return (is_quoted && before->text == after->text ? SAME_TEXT : 0U) +
           (before->buffers == after->buffers ? SAME_BUFFERS : 0U) + (is_alike ? SAME_SORT : 0U) +
           (before->line->bytes == after->line->bytes ? SAME_TOTAL : 0U);
}

/* The shift that most pairs of like lines agree on. An edit moves all the lines below it. */
static int64_t usual_shift(struct span before, struct span after)
{
    struct dictionary shifts = {0};
    uint64_t *votes = must_allocate(before.count * after.count, sizeof *votes);
    uint64_t most = 0;
    int64_t usual = 0;
    for (size_t at = 0; at < before.count * after.count; at++) {
        const struct entry *first = before.entries[at / after.count];
        const struct entry *second = after.entries[at % after.count];
        int64_t shift = shift_of(first, second);
        uint64_t *vote = &votes[dictionary_add(&shifts, &shift, sizeof shift)];
        *vote += likeness(first, second);
        if (*vote > most || (*vote == most && llabs(shift) < llabs(usual))) {
            most = *vote;
            usual = shift;
        }
    }
    free(votes);
    dictionary_free(&shifts);
    return usual;
}

/* 0 for lines that are not to be paired. Unlike lines are, if one took the other's place. */
static uint32_t score(const struct entry *before, const struct entry *after, int64_t usual)
{
    uint32_t like = likeness(before, after);
    bool is_in_place = shift_of(before, after) == usual;
    return (like >= SAME_SORT || is_in_place ? like : 0) + (is_in_place ? USUAL_SHIFT : 0U);
}

/* Pairs lines in order, for the highest total score. */
static void align(struct span before, struct span after)
{
    if (before.count * after.count > MOST_PAIRS) {
        return;
    }
    int64_t usual = usual_shift(before, after);
    size_t width = after.count + 1;
    uint32_t *best = must_allocate((before.count + 1) * width, sizeof *best);
    for (size_t row = before.count; row--;) {
        for (size_t column = after.count; column--;) {
            uint32_t *cell = &best[row * width + column];
            *cell = cell[width + 1] + score(before.entries[row], after.entries[column], usual);
            *cell = cell[width] > *cell ? cell[width] : *cell;
            *cell = cell[1] > *cell ? cell[1] : *cell;
        }
    }
    for (size_t row = 0, column = 0; row < before.count && column < after.count;) {
        const uint32_t *cell = &best[row * width + column];
        uint32_t gain = score(before.entries[row], after.entries[column], usual);
        if (gain && *cell == cell[width + 1] + gain) {
            pair(before.entries[row++], after.entries[column++]);
        } else if (*cell == cell[width]) {
            row++;
        } else {
            column++;
        }
    }
    free(best);
}

static void pair_in_order(struct span before, struct span after)
{
    for (size_t at = 0; at < before.count && at < after.count; at++) {
        if (likeness(before.entries[at], after.entries[at])) {
            pair(before.entries[at], after.entries[at]);
        }
    }
}

static uint64_t content_of(const struct entry *entry)
{
    return hash_word(hash_word(1, entry->buffers), entry->line->bytes);
}

static int by_number(const void *left, const void *right)
{
    const struct entry *first = *(struct entry *const *)left;
    const struct entry *second = *(struct entry *const *)right;
    return (first->number > second->number) - (first->number < second->number);
}

static int by_content(const void *left, const void *right)
{
    const struct entry *first = *(struct entry *const *)left;
    const struct entry *second = *(struct entry *const *)right;
    if (content_of(first) != content_of(second)) {
        return content_of(first) < content_of(second) ? -1 : 1;
    }
    return by_number(left, right);
}

/* Whether the lines hold the same in both runs, in whatever order. If so, sorts them to match. */
static bool is_rearranged(struct span before, struct span after)
{
    bool is_same = true;
    qsort(before.entries, before.count, sizeof *before.entries, by_content);
    qsort(after.entries, after.count, sizeof *after.entries, by_content);
    for (size_t at = 0; at < before.count; at++) {
        is_same &= content_of(before.entries[at]) == content_of(after.entries[at]);
    }
    if (!is_same) {
        qsort(before.entries, before.count, sizeof *before.entries, by_number);
        qsort(after.entries, after.count, sizeof *after.entries, by_number);
    }
    return is_same;
}

/* When every size doubles, a line may look more like its neighbour than like itself. */
static bool has_kept_its_layout(struct span before, struct span after)
{
    bool is_kept = true;
    for (size_t at = 0; at < before.count; at++) {
        is_kept &= likeness(before.entries[at], after.entries[at]) >= SAME_SORT &&
                   shift_of(before.entries[at], after.entries[at]) ==
                       shift_of(*before.entries, *after.entries);
    }
    return is_kept;
}

static void match_function(struct span before, struct span after)
{
    bool is_plain = before.count == after.count &&
                    (is_rearranged(before, after) || has_kept_its_layout(before, after));
    (is_plain ? pair_in_order : align)(before, after);
}

static int by_scope(const void *left, const void *right)
{
    const struct entry *first = *(struct entry *const *)left;
    const struct entry *second = *(struct entry *const *)right;
    if (first->scope != second->scope) {
        return first->scope < second->scope ? -1 : 1;
    }
    if (first->side != second->side) {
        return first->side < second->side ? -1 : 1;
    }
    return by_number(left, right);
}

/* Calls `match` on the unpaired lines of each scope. A scope of 0 sits the round out. */
static void run_round(struct matcher *matcher,
                      uint32_t (*scope_of)(struct matcher *, const struct entry *),
                      void (*match)(struct span before, struct span after))
{
    struct entry **sorted = must_allocate(matcher->count, sizeof *sorted);
    size_t count = 0;
    for (size_t at = 0; at < matcher->count; at++) {
        struct entry *entry = &matcher->entries[at];
        entry->scope = entry->partner ? 0 : scope_of(matcher, entry);
        if (entry->scope) {
            sorted[count++] = entry;
        }
    }
    qsort(sorted, count, sizeof *sorted, by_scope);
    for (size_t start = 0, end = 0; start < count; start = end) {
        size_t before_count = 0;
        for (; end < count && sorted[end]->scope == sorted[start]->scope; end++) {
            before_count += sorted[end]->side == COMPARISON_BEFORE;
        }
        match((struct span){&sorted[start], before_count},
              (struct span){&sorted[start + before_count], end - start - before_count});
    }
    free(sorted);
}

static uint32_t same_text(struct matcher *matcher, const struct entry *entry)
{
    return entry->text
               ? NUMBER_OF(matcher, entry->file, entry->ledger, entry->function, entry->text)
               : 0;
}

static uint32_t same_function(struct matcher *matcher, const struct entry *entry)
{
    return NUMBER_OF(matcher, entry->file, entry->ledger, entry->function);
}

/* For a line that has moved past others, or whose function was renamed. */
static uint32_t same_buffers(struct matcher *matcher, const struct entry *entry)
{
    uint64_t bytes = entry->line->bytes;
    bool is_typed = entry->line->largest->type.shape;
    return entry->file ? NUMBER_OF(matcher, entry->file, entry->ledger, entry->buffers,
                                   is_typed ? 0 : (uint32_t)(bytes ^ bytes >> 32))
                       : 0;
}

static uint32_t same_number(struct matcher *matcher, const struct entry *entry)
{
    return NUMBER_OF(matcher, entry->file, entry->ledger, entry->function, entry->number);
}

const struct lines_line **comparison_match(const struct comparison *comparison)
{
    struct matcher matcher = {0};
    word(&matcher, NULL);
    for (unsigned side = 0; side < COMPARISON_SIDES; side++) {
        for (size_t at = 0; at < comparison->lines[side].count; at++) {
            add_entry(&matcher, side, &comparison->lines[side].lines[at], at < MOST_QUOTED);
        }
    }
    pair_files(&matcher, comparison);
    run_round(&matcher, same_text, align);
    run_round(&matcher, same_function, match_function);
    run_round(&matcher, same_buffers, pair_in_order);
    run_round(&matcher, same_number, pair_in_order);

    size_t count = comparison->lines[COMPARISON_BEFORE].count;
    const struct lines_line **partners = must_allocate(count, sizeof *partners);
    for (size_t at = 0; at < count && at < matcher.count; at++) {
        partners[at] = matcher.entries[at].partner ? matcher.entries[at].partner->line : NULL;
    }
    free(matcher.entries);
    dictionary_free(&matcher.words);
    return partners;
}
