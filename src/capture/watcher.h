#ifndef MEMTALLY_CAPTURE_WATCHER_H
#define MEMTALLY_CAPTURE_WATCHER_H

/* Starts `memtally watch`, which gives a process with no supervisor a timeline and a verdict. */
void watcher_spawn(const char *run);

#endif
