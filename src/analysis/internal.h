/* The steps of an analysis. */
#ifndef MEMTALLY_ANALYSIS_INTERNAL_H
#define MEMTALLY_ANALYSIS_INTERNAL_H

#include "analysis/analysis.h"

/* ---- process.c ---- */

/* Adds a process for each record, and sets the run's title, start and end from them. */
void processes_add_recorded(struct analysis *analysis);
/* For a process that has a file. Adds its groups. */
void process_analyse(struct analysis *analysis, struct analysis_process *process);
void process_free(struct analysis_process *process);

/* ---- moment.c ---- */

/* Chooses the event to list, and lists it. Needs `process->end`. */
bool moment_list(struct analysis_process *process, enum analysis_moment wanted);

/* ---- layers.c ---- */

/* Takes from each block the bytes that an inner layer counts, and sums the host's layers. */
void layers_separate(struct analysis_process *process);
/* Fills in `backed`. It must come first. */
void layers_keep_backed(struct analysis_process *process);

/* ---- names.c ---- */

struct names_site {
    struct analysis_place place;
    const char *module;
    const char *exact_module;
    /* Tells apart native stacks until they are named; 0 when there is nothing to name. */
    uint64_t native_key;
    /* What the stack alone shows its arrays to be for. */
    enum format_role role;
};

void names_open(struct analysis_process *process, const struct analysis_options *options);
void names_close(struct analysis_process *process);
/* Equal text has equal pointers, within a process. */
const char *names_label(struct analysis_process *process, format_ref ref);
struct analysis_type names_type(struct analysis_process *process, format_ref ref);
const struct names_site *names_site(struct analysis_process *process, format_ref ref);
/* Whether the path of any of a site's frames contains `part`. */
bool names_stack_has_file(struct analysis_process *process, format_ref ref, const char *part);
/* A site's place, with native code named. That reads binaries, so it is slow. */
struct analysis_place names_place(struct analysis_process *process, format_ref ref);

/* ---- groups.c ---- */

void groups_add(struct analysis *analysis, struct analysis_process *process);
/* Sorts the groups, and names those that will be shown. */
/* Leaves `group` only the names that `other` has too. */
void groups_share_names(struct analysis_group *group, const struct analysis_group *other);
void groups_finish(struct analysis *analysis);

/* ---- totals.c ---- */

/* Once each process is listed, and before the findings. */
void totals_finish(struct analysis *analysis);

#endif
