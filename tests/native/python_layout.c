/* Compiled against a Python's own headers: exits 0 if layout.h agrees with them. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#include "capture/python/layout.h"

#define SAME(ours, type, field) _Static_assert((ours) == offsetof(type, field), #field)
SAME(PYTHON_TYPE_NAME, PyTypeObject, tp_name);
SAME(PYTHON_TYPE_DEALLOC, PyTypeObject, tp_dealloc);
SAME(PYTHON_TYPE_VECTORCALL_OFFSET, PyTypeObject, tp_vectorcall_offset);
SAME(PYTHON_WEAK_REFERENT, PyWeakReference, wr_object);
SAME(PYTHON_STRING_LENGTH, PyASCIIObject, length);
SAME(PYTHON_STRING_STATE, PyASCIIObject, state);

int main(void)
{
    struct python_layout real;
    memset(&real, PYTHON_NO_FIELD, sizeof real);
    real.minor_version = PY_MINOR_VERSION;
    real.code_file = offsetof(PyCodeObject, co_filename);
    real.ascii_string_data = sizeof(PyASCIIObject);
    real.compact_string_data = sizeof(PyCompactUnicodeObject);
#if PY_MINOR_VERSION == 10
    real.thread_frame = offsetof(PyThreadState, frame);
    real.frame_previous = offsetof(PyFrameObject, f_back);
    real.frame_code = offsetof(PyFrameObject, f_code);
    real.frame_instruction = offsetof(PyFrameObject, f_lasti);
    real.code_name = offsetof(PyCodeObject, co_name);
#else
#if PY_MINOR_VERSION <= 12
    real.thread_frame = offsetof(PyThreadState, cframe);
    real.c_frame_frame = offsetof(_PyCFrame, current_frame);
    real.frame_code = offsetof(_PyInterpreterFrame, f_code);
    real.frame_instruction = offsetof(_PyInterpreterFrame, prev_instr);
#else
    real.thread_frame = offsetof(PyThreadState, current_frame);
    real.frame_code = offsetof(_PyInterpreterFrame, f_executable);
    real.frame_instruction = offsetof(_PyInterpreterFrame, instr_ptr);
#endif
    real.frame_previous = offsetof(_PyInterpreterFrame, previous);
    real.frame_owner = offsetof(_PyInterpreterFrame, owner);
    real.code_instructions = offsetof(PyCodeObject, co_code_adaptive);
    real.code_first_traceable = offsetof(PyCodeObject, _co_firsttraceable);
    real.code_name = offsetof(PyCodeObject, co_qualname);
    _Static_assert((int)PYTHON_OWNED_BY_GENERATOR == FRAME_OWNED_BY_GENERATOR, "owner");
    _Static_assert(PYTHON_OWNED_BY_INTERPRETER == FRAME_OWNED_BY_FRAME_OBJECT + 1, "owner");
#endif
    return memcmp(&real, &PYTHON_LAYOUTS[PY_MINOR_VERSION - 10], sizeof real) != 0;
}
