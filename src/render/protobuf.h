#ifndef MEMTALLY_RENDER_PROTOBUF_H
#define MEMTALLY_RENDER_PROTOBUF_H

#include <protobuf-c/protobuf-c.h>

/* A message that lasts to the end of its block. Fields without names go in order of number. */
#define MESSAGE(type, name, ...) ((type){PROTOBUF_C_MESSAGE_INIT(&name##__descriptor), __VA_ARGS__})

#endif
