// One line per call on standard error, from any thread. Control characters are replaced or
// escaped, so quoted input cannot forge a line or drive the terminal.
#pragma once

#include "engine/base/str.h"

typedef enum {
    LOG_DEBUG,
    LOG_INFO,
    LOG_WARNING,
    LOG_ERROR,
    LOG_CRITICAL,
} LogLevel;

typedef enum {
    LOG_PLAIN, // tessera: warning: MESSAGE
    LOG_TEXT,  // TIME WARNING tessera: MESSAGE
    LOG_JSON,
} LogFormat;

// The settings. Call these before starting threads.

// Drops lines below `level`.
void log_set_level(LogLevel level);

// If standard error goes to journald, lines then have its priorities, and no time.
void log_set_format(LogFormat format);

void log_forbid_drawing(void);

// Keeps lines below LOG_ERROR back, while flags are read that may change the settings. The release
// writes them, after a line of `heading` unless that is NULL.
void log_hold(void);
void log_release(const char *heading);

// Lines

bool log_shows(LogLevel level);

// It allocates nothing, unless the line is held.
void log_line(LogLevel level, const char *format, ...) PRINTF_LIKE(2, 3);

#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)
#define log_error(...) log_line(LOG_ERROR, __VA_ARGS__)

// For a line that scripts look for: no level drops it, and LOG_TEXT writes it as LOG_PLAIN does.
void log_verbatim(LogLevel level, const char *format, ...) PRINTF_LIKE(2, 3);

// Lines with fields: ` name=value` after the message, or members of the JSON object.

enum {
    MAX_LOG_FIELDS = 40
};

typedef struct {
    const char *name;
    Str text;      // borrowed; its data is NULL if the field is a number
    double number; // finite
    int decimals;
    const char *unit; // follows the number, but not in JSON
} LogField;

// Begin with {0}.
typedef struct {
    LogField items[MAX_LOG_FIELDS];
    int count;
    int in_message; // the message says the first so many, so only JSON repeats them
} LogFields;

void log_add_text(LogFields *fields, const char *name, Str text);
void log_add_number(LogFields *fields, const char *name, double number, int decimals,
                    const char *unit);

static inline void log_add_count(LogFields *fields, const char *name, uint64_t count) {
    log_add_number(fields, name, (double)count, 0, "");
}

static inline void log_add_seconds(LogFields *fields, const char *name, double seconds) {
    log_add_number(fields, name, seconds, 3, "s");
}

void log_fields(LogLevel level, const LogFields *fields, const char *format, ...) PRINTF_LIKE(3, 4);

// A live line, such as a progress bar. The next line of the log takes its place.

// Whether standard error is a terminal that can redraw a line, and the settings allow that.
bool log_can_draw(void);
void log_draw(const char *format, ...) PRINTF_LIKE(1, 2);
void log_erase(void);
