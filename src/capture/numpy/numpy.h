/* NumPy's large arrays, seen through its default data allocator. */
#ifndef MEMTALLY_CAPTURE_NUMPY_H
#define MEMTALLY_CAPTURE_NUMPY_H

#include "capture/numpy/layout.h"
#include "capture/python/python.h"

enum { NUMPY_SMALLEST_BYTES = 64 * 1024 };

extern uint8_t numpy_ledger;
extern python_object *numpy_array_class;
/* The capsule of the allocator that is hooked. */
extern python_object *numpy_default_handler;

/* ---- data.c ---- */

void numpy_watch_data(struct numpy_allocator *allocator);

/* ---- arrays.c, with the GIL held ---- */

void numpy_watch_arrays(void);
/* The array that is being built around `data`, which is NULL before it has any; or NULL. */
const struct numpy_array *numpy_array_of(const void *data);
/* 0 if the array cannot be what fills `bytes`. */
format_ref numpy_store_type(struct record *record, const struct numpy_array *array, uint64_t bytes);
/* Gives the row of an array's data its present dtype and shape, once the running call is over. */
void numpy_describe_soon(const struct numpy_array *array);
/* The last array in the chain of an array's bases, which lives as long as any view of it. */
python_object *numpy_root_of(python_object *array);

/* ---- pickles.c, with the GIL held ---- */

/* Gives a row to an array that has been unpickled around all of `holder`, which may be NULL. */
void numpy_track_unpickled(python_object *array, const python_object *holder);
/* Call it before an array is given other data. */
void numpy_untrack_unpickled(const struct numpy_array *array);

/* ---- adopt.c, with the GIL held ---- */

void numpy_adopt_arrays(void);

#endif
