/* Finds the runs and uploads in what the user has named. */
#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fleet/privacy.h"
#include "fleet/shipper.h"
#include "runs/runs.h"
#include "support/memory.h"

/* Reading a run takes about as long as reading this much of an upload. */
enum { RUN_BYTES = 256 << 10, DEEPEST = 16 };

enum source_kind { SOURCE_UPLOAD, SOURCE_RUN, SOURCE_FOLDER };

struct source {
    enum source_kind kind;
    const char *path;
    const char *shown;
    uint64_t bytes;
};

struct walk {
    void (*visit)(struct walk *walk, const struct source *source);
    /* NULL while nothing is being shipped. */
    struct shipper *shipper;
    uint64_t total_bytes;
};

static bool is_upload_name(const char *name)
{
    return fnmatch("*.@(jsonl|ndjson|json)?(.gz)", name, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static void complain(struct walk *walk, const char *shown)
{
    if (walk->shipper) {
        shipper_reject(walk->shipper, "cannot open %s: %s", shown, strerror(errno));
    }
}

static void walk_path(struct walk *walk, const char *path, const char *shown, unsigned depth);

static void walk_folder(struct walk *walk, const char *path, const char *shown, unsigned depth)
{
    DIR *folder = opendir(path);
    if (!folder) {
        complain(walk, shown);
        return;
    }
    walk->visit(walk, &(struct source){SOURCE_FOLDER, path, shown});
    for (const struct dirent *entry; depth < DEEPEST && (entry = readdir(folder));) {
        /* A link to a folder is followed only if it is a run, so there are no cycles. */
        bool may_matter = entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN ||
                          runs_is_name(entry->d_name) || is_upload_name(entry->d_name);
        if (entry->d_name[0] != '.' && may_matter) {
            char *inner = must_format("%s/%s", path, entry->d_name);
            char *inner_shown = must_format(
                "%s%s%s", shown, shown[strlen(shown) - 1] == '/' ? "" : "/", entry->d_name);
            walk_path(walk, inner, inner_shown, depth + 1);
            free(inner);
            free(inner_shown);
        }
    }
    closedir(folder);
}

static void walk_path(struct walk *walk, const char *path, const char *shown, unsigned depth)
{
    struct stat facts;
    if (stat(path, &facts) != 0) {
        if (!depth || errno != ENOENT) {
            complain(walk, shown);
        }
        return;
    }
    const char *name = basename(path);
    if (S_ISDIR(facts.st_mode) ? runs_is_name(name)
                               : !depth && fnmatch("*" FORMAT_SUFFIX, name, 0) == 0) {
        privacy_add_user(facts.st_uid);
        walk->visit(walk, &(struct source){SOURCE_RUN, path, shown, RUN_BYTES});
    } else if (S_ISDIR(facts.st_mode)) {
        walk_folder(walk, path, shown, depth);
    } else if (!depth || (S_ISREG(facts.st_mode) && is_upload_name(name))) {
        walk->visit(walk, &(struct source){SOURCE_UPLOAD, path, shown, (uint64_t)facts.st_size});
    }
}

static void walk_all(struct walk *walk, char *const *paths, size_t count)
{
    for (size_t at = 0; at < count; at++) {
        char *absolute = realpath(paths[at], NULL);
        if (strcmp(paths[at], "-") == 0) {
            walk->visit(walk, &(struct source){SOURCE_UPLOAD, NULL, "the standard input"});
        } else {
            walk_path(walk, absolute ? absolute : paths[at], paths[at], 0);
        }
        free(absolute);
    }
}

static void claim(struct walk *walk, const struct source *source)
{
    (void)walk;
    if (source->kind == SOURCE_RUN && runs_is_name(basename(source->path))) {
        char *root = must(strndup(source->path, (size_t)(basename(source->path) - source->path)));
        runs_mark(root, RUNS_SHIPPING);
        free(root);
    }
}

void sources_claim(char *const *paths, size_t count)
{
    walk_all(&(struct walk){claim}, paths, count);
}

static void measure(struct walk *walk, const struct source *source)
{
    walk->total_bytes += source->bytes;
}

static void ship(struct walk *walk, const struct source *source)
{
    struct shipper *shipper = walk->shipper;
    if (shipper->failed) {
        return;
    }
    if (source->kind == SOURCE_UPLOAD) {
        upload_ship(shipper, source->path, source->shown);
    } else if (source->kind == SOURCE_RUN) {
        run_ship(shipper, source->path);
    } else {
        run_ship_losses(shipper, source->path);
    }
    shipper->progress.finished += source->bytes;
    progress_show(&shipper->progress, 0, shipper->sent_events);
}

bool sources_ship(struct shipper *shipper, char *const *paths, size_t count)
{
    struct walk walk = {measure};
    privacy_add_user(getuid());
    cursors_tidy(shipper->cursors);
    if (isatty(STDERR_FILENO)) {
        walk_all(&walk, paths, count);
    }
    progress_start(&shipper->progress, walk.total_bytes);
    walk_all(&(struct walk){ship, shipper}, paths, count);
    return shipper_flush(shipper);
}
