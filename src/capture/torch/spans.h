/* Spans for PyTorch's top-level module calls. With the GIL held. */
#ifndef MEMTALLY_CAPTURE_TORCH_SPANS_H
#define MEMTALLY_CAPTURE_TORCH_SPANS_H

#include "capture/python/python.h"

/* Makes the call as an execution of `module`, unless this thread is already inside a model. */
python_object *torch_call_as_model(python_object *module, const char *name, python_vectorcall *call,
                                   python_object *callable, python_object *const *arguments,
                                   size_t count_and_flag, python_object *keyword_names);

#endif
