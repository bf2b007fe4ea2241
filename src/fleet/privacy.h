#ifndef MEMTALLY_FLEET_PRIVACY_H
#define MEMTALLY_FLEET_PRIVACY_H

#include <sys/types.h>

/* Adds a user's home to those that are cut. The usual places need no adding. */
void privacy_add_user(uid_t user);

/* Replaces each home directory in `text` by ~, in place. */
void privacy_cut_homes(char *text);

#endif
