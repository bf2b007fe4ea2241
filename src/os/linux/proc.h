/* Reading the small text files of /proc and /sys, with no allocation. */
#ifndef MEMTALLY_OS_LINUX_PROC_H
#define MEMTALLY_OS_LINUX_PROC_H

#include <stddef.h>
#include <stdint.h>

/* Reads up to `size - 1` bytes and ends them with a zero. Returns 0 if the file is unreadable. */
size_t proc_read(const char *path, char *buffer, size_t size);

/* The number after `key` at the start of a line, in bytes if it ends in "kB"; or FORMAT_UNKNOWN. */
uint64_t proc_field(const char *text, const char *key);

/* Field `number` of /proc/PID/stat, counted as proc(5) does, from 4 on; or FORMAT_UNKNOWN. */
uint64_t proc_stat_field(const char *text, unsigned number);

#endif
