/* Pieces of sentences. Each returns unescaped text, which the caller frees. */
#ifndef MEMTALLY_ANALYSIS_PHRASES_H
#define MEMTALLY_ANALYSIS_PHRASES_H

#include "analysis/analysis.h"

/* "train.py:23", or else a function's name, or else "". */
char *phrase_place(const struct analysis_place *place);
/* "float32 [2, 3]". */
char *phrase_type(const struct analysis_type *type);
/* "SIGKILL". */
char *phrase_signal(int number);

#endif
