/* Remaining memory. */
#include "binding.h"

static PyTypeObject *limit_type;

static PyObject *remaining_memory(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    return figure_or_none(memtally_remaining_memory(NULL));
}

static PyObject *memory_limit(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    struct memtally_limit limit = {.struct_size = sizeof limit};
    memtally_remaining_memory(&limit);
    PyObject *values[] = {
        figure_or_none(limit.remaining_bytes),
        figure_or_none(limit.limit_bytes),
        text_or_none(limit.kind),
        text_or_none(*limit.where ? limit.where : NULL),
    };
    return make_struct(limit_type, values, sizeof values / sizeof *values);
}

int add_limits(PyObject *module)
{
    static PyStructSequence_Field fields[] = {
        {"remaining_bytes", "What remaining_memory() returns."},
        {"limit_bytes", "The limit itself."},
        {"kind", "Such as 'cgroup_v2', 'address_space' or 'machine'; or 'unknown'."},
        {"where", "Where it is set, such as a cgroup's file or 'ulimit -v'."},
        {NULL},
    };
    static PyStructSequence_Desc description = {"memtally.Limit",
                                                "The limit with the least room left.", fields,
                                                sizeof fields / sizeof *fields - 1};
    static PyMethodDef methods[] = {
        {"remaining_memory", remaining_memory, METH_NOARGS,
         "remaining_memory()\n--\n\nBytes until the tightest limit; None if that is not known."},
        {"memory_limit", memory_limit, METH_NOARGS,
         "memory_limit()\n--\n\nThe remaining memory, and which limit binds."},
        {NULL},
    };
    limit_type = PyStructSequence_NewType(&description);
    if (!limit_type || PyModule_AddType(module, limit_type)) {
        return -1;
    }
    return PyModule_AddFunctions(module, methods);
}
