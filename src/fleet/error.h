/* Why something failed, and whether trying again may help. */
#ifndef MEMTALLY_FLEET_ERROR_H
#define MEMTALLY_FLEET_ERROR_H

#include <stdbool.h>

struct fleet_error {
    char text[1024];
    bool transient;
    /* How long the server asked to be left alone, or 0. */
    double wait_seconds;
};

/* Sets a lasting error, and returns false. */
__attribute__((format(printf, 2, 3))) bool fleet_fail(struct fleet_error *error, const char *format,
                                                      ...);

/* Tells the user of something that does not stop the work. The text is not yet escaped. */
typedef __attribute__((format(printf, 1, 2))) int fleet_warn(const char *format, ...);

#endif
