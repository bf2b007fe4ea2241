/* Our own calls into a plugin, which may be older or newer than this library. */
#include <stdio.h>
#include <string.h>

#include "capture/pjrt/pjrt.h"

enum { ROOM_FOR_NEWER_FIELDS = 512 };

void pjrt_note_gap(const char *loss)
{
    char sentence[FORMAT_GAP_BYTES];
    snprintf(sentence, sizeof sentence, "A PJRT plugin is not fully supported: %s.", loss);
    process_note_gap(sentence);
}

bool pjrt_reaches(const struct pjrt_header *header, const char *end)
{
    bool reaches = header->size >= (size_t)(end - (const char *)header);
    if (!reaches) {
        pjrt_note_gap(
            "its caller uses too old a version of the API, so some calls are not counted");
    }
    return reaches;
}

/*
 * A plugin refuses a struct that is smaller than its own, and uses only its own part of a larger
 * one. So it gets a large one, with zeros in the fields that we do not know.
 */
bool pjrt_try(const struct plugin *plugin, enum pjrt_function function, void *arguments,
              size_t size)
{
    union {
        struct pjrt_header header;
        char bytes[ROOM_FOR_NEWER_FIELDS];
    } room = {.bytes = {0}};
    if (!plugin->real[function]) {
        return false;
    }
    memcpy(&room, arguments, size);
    room.header.size = sizeof room;
    void *error = plugin->real[function](&room);
    /* That one returns nothing. */
    if (error && function != pjrt_Error_Message) {
        struct pjrt_question unwanted = {{offsetof(struct pjrt_question, pointer)}, error};
        plugin->real[pjrt_Error_Destroy](&unwanted);
        return false;
    }
    memcpy(arguments, &room, size);
    return true;
}

struct pjrt_question pjrt_ask(const struct plugin *plugin, enum pjrt_function function,
                              void *object)
{
    struct pjrt_question question = {.object = object, .size = 0};
    if (!object || !pjrt_try(plugin, function, &question, sizeof question)) {
        question.object = NULL;
    }
    return question;
}
