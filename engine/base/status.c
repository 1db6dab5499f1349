#include "engine/base/status.h"

#include <stdarg.h>
#include <stdio.h>

#include "engine/base/utf8.h"

void error_set_list(Error *error, const char *format, va_list arguments) {
    Error next; // the arguments may point into the old message
    vsnprintf(next.message, sizeof next.message, format, arguments);
    utf8_make_printable(next.message);
    *error = next;
}

void error_set(Error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_set_list(error, format, arguments);
    va_end(arguments);
}

void error_prefix(Error *error, const char *format, ...) {
    char context[sizeof error->message / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    error_set(error, "%s: %s", context, error->message);
}
