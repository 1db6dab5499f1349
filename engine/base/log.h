// One line per call on standard error, from any thread. Control characters are replaced, so
// quoted input cannot forge a line or drive the terminal.
#pragma once

#include "engine/base/status.h"

typedef enum {
    LOG_INFO,
    LOG_WARNING,
    LOG_ERROR,
} LogLevel;

// Drops lines below `level`. Call it before starting threads.
void log_set_level(LogLevel level);

void log_line(LogLevel level, const char *format, ...) PRINTF_LIKE(2, 3);

#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)
#define log_error(...) log_line(LOG_ERROR, __VA_ARGS__)
