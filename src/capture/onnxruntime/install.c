#include <stdio.h>

#include "capture/onnxruntime/onnxruntime.h"

void ort_note_gap(const char *loss)
{
    char sentence[FORMAT_GAP_BYTES];
    snprintf(sentence, sizeof sentence, "ONNX Runtime is not fully watched: %s.", loss);
    process_note_gap(sentence);
}

static void hook_object(const struct object *object)
{
    if (object_is(object, "libonnxruntime.so") || object_is(object, "onnxruntime_pybind11_state")) {
        ort_watch_chunks(object);
    }
    ort_wrap_api(object);
}

const struct runtime onnxruntime_runtime = {.object_loaded = hook_object,
                                            .python_imported = ort_hook_python};
