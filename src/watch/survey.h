/* The two halves of one process's survey. */
#ifndef MEMTALLY_WATCH_SURVEY_H
#define MEMTALLY_WATCH_SURVEY_H

#include "watch/internal.h"
#include "watch/pagemap.h"

enum { SURVEY_MAX_MAPPINGS = 1024, SURVEY_LEAST_MAPPING_BYTES = 256 * 1024 };

/* Where the mappings with FORMAT_SLOT_FILLED start. */
struct survey_filled {
    size_t count;
    uint64_t starts[SURVEY_MAX_MAPPINGS];
};

/* Measures a sample's resident, mapped and nested bytes, over the slots of the process's record. */
void survey_buffers(const struct supervisor *supervisor, const struct watched *process,
                    struct pagemap *pagemap, struct watch_sample *sample,
                    struct survey_filled *filled);

/*
 * Measures a sample's private bytes, its untouched shared memory and the process's next share of
 * the tree's total, and lists its mapped files.
 */
void survey_mappings(struct supervisor *supervisor, struct watched *process,
                     struct pagemap *pagemap, struct watch_sample *sample,
                     const struct survey_filled *filled, struct watch_files *files);

bool survey_is_possible(const struct supervisor *supervisor, const struct watched *process);
/* Whether another process may have anonymous pages in common with this one. */
bool survey_has_relatives(const struct tree *tree, const struct watched *process);

#endif
