/* The kernel's log, which alone names the victim of an OOM kill. */
#ifndef MEMTALLY_WATCH_KERNEL_LOG_H
#define MEMTALLY_WATCH_KERNEL_LOG_H

#include "watch/format.h"

/* WATCH_LOG_SILENT means that the log names other victims since then, and not this one. */
enum watch_log kernel_log_search(uint32_t pid, uint64_t since_ns);

#endif
