/* What the observer needs from a platform, beyond os.h and under the same rules. */
#ifndef MEMTALLY_OS_MACHINE_H
#define MEMTALLY_OS_MACHINE_H

#include <stddef.h>
#include <stdint.h>

/* 64 bits that differ in every process, also after a fork. It never blocks. */
uint64_t os_random(void);
/* Copies a name that machines of one kind share, such as "linux-x86_64-16gb" or "iPhone15,2". */
void os_device_class(char *buffer, size_t size);
/* What `environ` holds. */
char **os_environment(void);

#endif
