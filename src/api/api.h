/* What the files behind memtally.h share. */
#ifndef MEMTALLY_API_H
#define MEMTALLY_API_H

#include "memtally.h"
#include "process/process.h"
#include "support/interface.h"

/* Whether a ledger holds the arrays that `device` asks for; see "Asking" in memtally.h. */
bool api_selects(const struct record *record, unsigned ledger, const char *device);
/* Whether a query on `device` has an answer. */
bool api_knows_device(const struct record *record, const char *device);

#endif
