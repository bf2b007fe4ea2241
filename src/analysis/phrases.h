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
/* Adds to the end of `*text`, which may move. */
__attribute__((format(printf, 2, 3))) void phrase_append(char **text, const char *format, ...);

enum { PHRASE_DURATION_BYTES = 32 };

/* "40 ms", "2.7 s", "5 min 3 s", "2 h 10 min". Returns `buffer`. */
const char *phrase_duration(uint64_t nanoseconds, char buffer[PHRASE_DURATION_BYTES]);

#endif
