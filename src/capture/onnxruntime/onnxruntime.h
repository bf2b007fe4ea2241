/* ONNX Runtime: each session is a load, its creation a compile, and each run an execution. */
#ifndef MEMTALLY_CAPTURE_ONNXRUNTIME_H
#define MEMTALLY_CAPTURE_ONNXRUNTIME_H

#include "capture/models/models.h"

enum { ORT_NAME_BYTES = 128 };

/* The name of a session that was made before the hooks were, or in some other way. */
#define ORT_UNNAMED "onnx model"

void ort_note_gap(const char *loss);

/* ---- names.c ---- */

void ort_name_from_path(const char *path, char name[ORT_NAME_BYTES]);
/* The name of the graph in a serialised model. */
void ort_name_from_bytes(const void *model, size_t length, char name[ORT_NAME_BYTES]);

/* ---- arena.c: what ONNX Runtime has taken from the system for one session ---- */

struct ort_arena;

void ort_watch_chunks(const struct object *object);
/* NULL, which the functions below accept, if chunks cannot be counted. */
struct ort_arena *ort_arena_new(void);
void ort_arena_release(struct ort_arena *arena);
/* From enter to leave, the chunks that this thread takes are the arena's. */
struct ort_arena *ort_arena_enter(struct ort_arena *arena);
void ort_arena_leave(struct ort_arena *outer);
/* Bytes, or MEMTALLY_UNKNOWN. */
int64_t ort_arena_reserved(const struct ort_arena *arena);
void ort_report_pool(int64_t span, int64_t in_use_bytes, int64_t reserved_bytes);

/* ---- c_api.c and python.c ---- */

void ort_wrap_api(const struct object *object);
bool ort_hook_python(bool late);

#endif
