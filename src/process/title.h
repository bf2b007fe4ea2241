#ifndef MEMTALLY_PROCESS_TITLE_H
#define MEMTALLY_PROCESS_TITLE_H

#include <stddef.h>

/*
 * Names a command by its script, or else its program: "train.py" for `python -u src/train.py`.
 * Other arguments may be secrets, so they are left out. `arguments` holds `length` bytes, each
 * argument ending in a zero, and a further zero follows them.
 */
void title_from_arguments(const char *arguments, size_t length, char *title, size_t size);

#endif
