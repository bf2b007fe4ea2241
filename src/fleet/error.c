#include "fleet/error.h"

#include <stdarg.h>
#include <stdio.h>

bool fleet_fail(struct fleet_error *error, const char *format, ...)
{
    *error = (struct fleet_error){0};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    return false;
}
