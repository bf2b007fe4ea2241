#ifndef MEMTALLY_FLEET_OTLP_H
#define MEMTALLY_FLEET_OTLP_H

#include "fleet/batch.h"

/* Replaces `request` by an export request with one log record for each event. */
void otlp_encode(const struct batch *batch, const char *service, struct bytes *request);

#endif
