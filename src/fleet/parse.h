/* Reads an event in the form that memtally_event_json writes. */
#ifndef MEMTALLY_FLEET_PARSE_H
#define MEMTALLY_FLEET_PARSE_H

#include "fleet/containers.h"
#include "fleet/event.h"
#include "fleet/members.h"

/* Starts as zeros. */
struct parser {
    struct event event;
    /* False for a span that an app's own callback wrote although the policy did not choose it. */
    bool is_logged;
    struct members members;
    struct bytes tags;
};

/*
 * Reads the event at the start of a line into `parser->event`, whose text lasts until the next
 * call. Returns how many bytes it took, or 0 on failure.
 */
size_t parse_event(struct parser *parser, const char *text, size_t length,
                   struct fleet_error *error);
void parser_clear(struct parser *parser);

#endif
