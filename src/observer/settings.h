/* The observer's policy and labels. They outlast forks and records. */
#ifndef MEMTALLY_OBSERVER_SETTINGS_H
#define MEMTALLY_OBSERVER_SETTINGS_H

#include <stdbool.h>

#include "observer/format.h"

struct observer_settings {
    int64_t sample_loads;
    int64_t sample_executions;
    int64_t log_failures;
    int64_t pressure_bytes;
    int64_t merge_ms;
    int64_t refresh_ms;
    int64_t seed;
    struct memtally_observer callbacks;
    char release[sizeof((struct memtally_event *)0)->release];
    char device_class[sizeof((struct memtally_event *)0)->device_class];
    char tags[sizeof((struct memtally_event *)0)->tags];
    /* The first thing that is wrong in the environment, or empty. */
    char problem[FORMAT_GAP_BYTES];
};

bool settings_are_in_environment(void);

/* Sets the defaults, then reads the environment, and passes on each sentence of complaint. */
void settings_load(struct observer_settings *settings,
                   void (*complain)(const char *sentence, void *context), void *context);

/* On failure nothing changes, and `problem` says why. */
bool settings_set(struct observer_settings *settings, const char *name, const char *value,
                  char problem[FORMAT_GAP_BYTES]);

#endif
