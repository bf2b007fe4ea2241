#include "watch/pagemap.h"

#include <math.h>
#include <unistd.h>

#include "watch/internal.h"

#define PAGE_PRESENT (UINT64_C(1) << 63)
#define PAGE_FILE_OR_SHARED (UINT64_C(1) << 61)
#define PAGE_EXCLUSIVE (UINT64_C(1) << 56)

enum { WINDOW_PAGES = 32, CHUNK_PAGES = 1024, SPARE_PROBES = 512 };

bool pagemap_open(struct pagemap *pagemap, uint32_t pid)
{
    *pagemap = (struct pagemap){.file = watch_open_process_file(pid, "pagemap"),
                                .page_bytes = (uint64_t)getpagesize(),
                                .spare_probes = SPARE_PROBES};
    return pagemap->file >= 0;
}

void pagemap_close(const struct pagemap *pagemap)
{
    close(pagemap->file);
}

static void add_scaled(struct residence *sum, const struct residence *part, double scale)
{
    sum->sole_anonymous += part->sole_anonymous * scale;
    sum->common_anonymous += part->common_anonymous * scale;
    sum->sole_backed += part->sole_backed * scale;
    sum->common_backed += part->common_backed * scale;
}

/* Here and below, positions and results are in pages. */
static void read_pages(struct pagemap *pagemap, uint64_t first, uint64_t end, struct residence *sum)
{
    for (uint64_t count; first < end && !pagemap->failed; first += count) {
        uint64_t entries[CHUNK_PAGES];
        count = bytes_min(end - first, CHUNK_PAGES);
        ssize_t got = pread(pagemap->file, entries, count * 8, (off_t)(first * 8));
        pagemap->failed = got != (ssize_t)(count * 8);
        unsigned found[2][2] = {{0}};
        for (ssize_t at = 0; at < got / 8; at++) {
            found[!!(entries[at] & PAGE_FILE_OR_SHARED)][!!(entries[at] & PAGE_EXCLUSIVE)] +=
                !!(entries[at] & PAGE_PRESENT);
        }
        add_scaled(sum, &(struct residence){found[0][1], found[0][0], found[1][1], found[1][0]}, 1);
    }
}

struct window {
    uint64_t first;
    struct residence pages;
};

static struct window probe(struct pagemap *pagemap, uint64_t first, struct residence *sum)
{
    struct window window = {.first = first};
    read_pages(pagemap, first, first + WINDOW_PAGES, &window.pages);
    add_scaled(sum, &window.pages, 1);
    return window;
}

static bool is_uniform(const struct residence *pages)
{
    return fmod(pages->sole_anonymous + pages->sole_backed, WINDOW_PAGES) == 0 &&
           fmod(pages->common_anonymous + pages->common_backed, WINDOW_PAGES) == 0;
}

/* Two mixed windows are a scatter, which has no edge to find. */
static bool has_edge_between(const struct residence *left, const struct residence *right)
{
    bool differ = left->sole_anonymous != right->sole_anonymous ||
                  left->common_anonymous != right->common_anonymous ||
                  left->sole_backed != right->sole_backed ||
                  left->common_backed != right->common_backed;
    return differ && (is_uniform(left) || is_uniform(right));
}

static void fill_between(struct pagemap *pagemap, const struct window *left,
                         const struct window *right, struct residence *sum)
{
    uint64_t first = left->first + WINDOW_PAGES;
    uint64_t gap = right->first - first;
    if (!pagemap->spare_probes || !has_edge_between(&left->pages, &right->pages)) {
        add_scaled(sum, &left->pages, (double)gap / (2 * WINDOW_PAGES));
        add_scaled(sum, &right->pages, (double)gap / (2 * WINDOW_PAGES));
        return;
    }
    pagemap->spare_probes--;
    if (gap <= 4 * WINDOW_PAGES) {
        read_pages(pagemap, first, right->first, sum);
        return;
    }
    struct window middle = probe(pagemap, first + (gap - WINDOW_PAGES) / 2, sum);
    fill_between(pagemap, left, &middle, sum);
    fill_between(pagemap, &middle, right, sum);
}

void pagemap_count(struct pagemap *pagemap, uint64_t start, uint64_t end, uint64_t stride,
                   struct residence *sum)
{
    uint64_t first = start / pagemap->page_bytes;
    uint64_t count = (end - 1) / pagemap->page_bytes + 1 - first;
    uint64_t step = bytes_max(stride / pagemap->page_bytes, 4 * WINDOW_PAGES);
    struct residence pages = {0};
    if (!stride || count <= 4 * WINDOW_PAGES) {
        read_pages(pagemap, first, first + count, &pages);
    } else {
        uint64_t span = count - WINDOW_PAGES;
        uint64_t steps = span / step + 1;
        struct window left = probe(pagemap, first, &pages);
        for (uint64_t at = 1; at <= steps; at++) {
            struct window right = probe(pagemap, first + span * at / steps, &pages);
            fill_between(pagemap, &left, &right, &pages);
            left = right;
        }
    }
    add_scaled(sum, &pages, (double)(end - start) / (double)count);
}
