/* What the program that embeds the wasm module supplies, as imports from the module "host". */
#ifndef MEMTALLY_OS_WASI_HOST_H
#define MEMTALLY_OS_WASI_HOST_H

#include <stddef.h>

#define HOST_IMPORT(name) __attribute__((import_module("host"), import_name(name)))

HOST_IMPORT("monotonicNs") double host_monotonic_ns(void);
HOST_IMPORT("wallNs") double host_wall_ns(void);
/* From 0 up to 1. */
HOST_IMPORT("random") double host_random(void);
/* Negative if unknown. */
HOST_IMPORT("remainingBytes") double host_remaining_bytes(void);

/* Facts about the process, by name. One that is unknown is negative, or empty. */
HOST_IMPORT("number") double host_number(const char *name);
HOST_IMPORT("text") void host_text(const char *name, char *buffer, size_t size);

#endif
