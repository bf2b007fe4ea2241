/*
 * Where CPython keeps what a stack walk reads, as byte offsets on 64-bit platforms.
 * tests/runtimes/test_python_layout.py checks them against each version's own headers.
 */
#ifndef MEMTALLY_CAPTURE_PYTHON_LAYOUT_H
#define MEMTALLY_CAPTURE_PYTHON_LAYOUT_H

#include <stdint.h>

enum {
    PYTHON_TYPE_NAME = 24,
    PYTHON_TYPE_DEALLOC = 48,
    PYTHON_TYPE_VECTORCALL_OFFSET = 56,
    PYTHON_WEAK_REFERENT = 16,
    PYTHON_STRING_LENGTH = 16,
    PYTHON_STRING_STATE = 32,
    PYTHON_OWNED_BY_GENERATOR = 1,
    /* From here up, a frame belongs to the interpreter and has no source. */
    PYTHON_OWNED_BY_INTERPRETER = 3,
    PYTHON_NO_FIELD = -1,
};

struct python_layout {
    int minor_version;
    int thread_frame;
    /* In some versions the thread points at a C frame, and that at the frame. */
    int c_frame_frame;
    int frame_previous;
    int frame_code;
    /* A pointer into the code's instructions or, where code has no such field, an index. */
    int frame_instruction;
    int frame_owner;
    int code_instructions;
    int code_first_traceable;
    int code_file;
    int code_name;
    int ascii_string_data;
    int compact_string_data;
};

static const struct python_layout PYTHON_LAYOUTS[] = {
    {10, 24, PYTHON_NO_FIELD, 24, 32, 96, PYTHON_NO_FIELD, PYTHON_NO_FIELD, PYTHON_NO_FIELD, 104,
     112, 48, 72},
    {11, 56, 8, 48, 32, 56, 69, 184, 168, 112, 128, 48, 72},
    {12, 56, 0, 8, 0, 56, 70, 192, 176, 112, 128, 40, 56},
    {13, 72, PYTHON_NO_FIELD, 8, 0, 56, 70, 200, 184, 112, 128, 40, 56},
    {14, 72, PYTHON_NO_FIELD, 8, 0, 56, 74, 208, 192, 112, 128, 40, 56},
    {15, 72, PYTHON_NO_FIELD, 8, 0, 56, 74, 208, 192, 112, 128, 40, 56},
};

#define PYTHON_FIELD(type, object, offset) (*(type *)((const char *)(object) + (offset)))

/* Starts stack walks. Call it before the interpreter runs, or with the GIL held. */
void python_stacks_start(const struct python_layout *layout);
/* Makes walks quicker on this thread. Call it with the GIL held. */
void python_stacks_adopt_thread(void);
/* Call it with the record's lock held, before the interpreter frees other threads' frames. */
void python_stacks_stop(void);

#endif
