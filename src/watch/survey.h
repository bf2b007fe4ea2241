/* The two halves of one process's survey. */
#ifndef MEMTALLY_WATCH_SURVEY_H
#define MEMTALLY_WATCH_SURVEY_H

#include "watch/internal.h"
#include "watch/pagemap.h"

/* Measures a sample's resident, mapped and nested bytes, over the slots of the process's record. */
void survey_buffers(const struct supervisor *supervisor, const struct watched *process,
                    struct pagemap *pagemap, struct watch_sample *sample);

/*
 * Measures a sample's private bytes and the process's next share of the tree's total, and lists
 * its mapped files.
 */
void survey_mappings(struct supervisor *supervisor, struct watched *process,
                     struct pagemap *pagemap, struct watch_sample *sample,
                     struct watch_files *files);

/* Whether another process may have anonymous pages in common with this one. */
bool survey_has_relatives(const struct tree *tree, const struct watched *process);

#endif
