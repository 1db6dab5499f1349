#include "engine/base/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "engine/base/utf8.h"

static LogLevel lowest_level = LOG_INFO;

void log_set_level(LogLevel level) {
    lowest_level = level;
}

void log_line(LogLevel level, const char *format, ...) {
    static const char *const labels[] = {"", "warning: ", "error: "};
    if (level < lowest_level)
        return;
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    utf8_make_printable(line);
    fprintf(stderr, "tessera: %s%s\n", labels[level], line);
}
