/* Tells whether the exception that ended the program came of a failed allocation. */
#include <string.h>

#include "capture/python/python.h"

enum { MOST_CHAINED = 8 };

/* A C extension that mishandles a failure raises SystemError. */
static bool speaks_of_memory(const char *text)
{
    static const char *const words[] = {"memory",      "alloc",      "exhausted",  "OOM",
                                        "map segment", "new thread", "SystemError"};
    for (size_t at = 0; text && at < CAPTURE_COUNT(words); at++) {
        if (*words[at] < 'a' ? strstr(text, words[at]) : strcasestr(text, words[at])) {
            return true;
        }
    }
    return false;
}

/* str() would run the program's code. */
static bool has_message_about_memory(python_object *error)
{
    python_object *arguments = python_attribute(error, "args");
    bool found = !arguments;
    for (ssize_t at = arguments ? python.PyTuple_Size(arguments) : 0; !found && at-- > 0;) {
        found = speaks_of_memory(python.PyUnicode_AsUTF8(python.PyTuple_GetItem(arguments, at)));
    }
    python.Py_DecRef(arguments);
    python.PyErr_Clear();
    return found;
}

static bool is_about_memory(python_object *error, int depth)
{
    static const char *const links[] = {"__cause__", "__context__"};
    if (!error || error == python._Py_NoneStruct || depth == MOST_CHAINED) {
        return false;
    }
    bool found = speaks_of_memory(python_type_name(error)) || has_message_about_memory(error);
    for (size_t at = 0; !found && at < CAPTURE_COUNT(links); at++) {
        python_object *earlier = python_attribute(error, links[at]);
        found = is_about_memory(earlier, depth + 1);
        python.Py_DecRef(earlier);
    }
    return found;
}

uint32_t python_ending_flag(void)
{
    python_object *error = python_global("sys", "last_value");
    if (!error || error == python._Py_NoneStruct) {
        return FORMAT_NO_UNCAUGHT_ERROR;
    }
    return is_about_memory(error, 0) ? 0 : FORMAT_UNRELATED_ERROR;
}
