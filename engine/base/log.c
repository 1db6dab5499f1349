#include "engine/base/log.h"

#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "engine/base/memory.h"
#include "engine/base/utf8.h"

#define ERASE_LINE "\r\033[K"

enum {
    MESSAGE_BYTES = 1024
};

static const struct {
    const char *name, *label;
    int priority; // syslog's
} levels[] = {
    [LOG_DEBUG] = {"DEBUG", "", 7},
    [LOG_INFO] = {"INFO", "", 6},
    [LOG_WARNING] = {"WARNING", "warning: ", 4},
    [LOG_ERROR] = {"ERROR", "error: ", 3},
    [LOG_CRITICAL] = {"CRITICAL", "error: ", 2},
};

typedef struct {
    LogLevel level;
    char message[MESSAGE_BYTES];
} Line;

static struct {
    LogLevel lowest;
    LogFormat format;
    bool is_journal, never_draws, is_holding;
    Line *held;
    size_t held_count, held_capacity;
} settings = {.lowest = LOG_INFO};

// A line is gathered here, so that it goes out in one write.
static struct {
    pthread_mutex_t lock;
    char bytes[16 << 10];
    size_t size;
    bool is_drawn; // the terminal shows a live line
} out = {.lock = PTHREAD_MUTEX_INITIALIZER};

void log_set_level(LogLevel level) {
    settings.lowest = level;
}

// The variable is inherited by children whose output goes elsewhere, so it names the stream.
static bool goes_to_journal(void) {
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat about;
    if (!stream || fstat(STDERR_FILENO, &about) != 0)
        return false;
    char own[48];
    snprintf(own, sizeof own, "%ju:%ju", (uintmax_t)about.st_dev, (uintmax_t)about.st_ino);
    return strcmp(stream, own) == 0;
}

void log_set_format(LogFormat format) {
    settings.format = format;
    settings.is_journal = goes_to_journal();
}

void log_forbid_drawing(void) {
    settings.never_draws = true;
}

bool log_shows(LogLevel level) {
    return level >= settings.lowest;
}

// Writing, with the lock

static void flush(void) {
    fwrite(out.bytes, 1, out.size, stderr);
    out.size = 0;
}

static void put(Str text) {
    for (size_t i = 0; i < text.size; i++) {
        if (out.size == sizeof out.bytes)
            flush();
        out.bytes[out.size++] = text.data[i];
    }
}

// For short pieces of our own.
static PRINTF_LIKE(1, 2) void put_format(const char *format, ...) {
    char piece[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(piece, sizeof piece, format, arguments);
    va_end(arguments);
    put(str_from(piece));
}

// As a JSON string, in which all that might act on a terminal or a reader of lines is escaped.
static void put_quoted(Str text) {
    put(STR("\""));
    for (size_t at = 0; at < text.size;) {
        const size_t start = at;
        const int32_t code_point = utf8_next(text, &at);
        if (code_point == '"' || code_point == '\\' || code_point == '\n')
            put_format("\\%c", code_point == '\n' ? 'n' : code_point);
        else if (code_point < 0 || utf8_is_control(code_point))
            put_format("\\u%04x", code_point < 0 ? UTF8_REPLACEMENT : code_point);
        else
            put(str_slice(text, start, at));
    }
    put(STR("\""));
}

static bool is_one_word(Str text) {
    for (const char *at = text.data; at < text.data + text.size; at++)
        if (*at <= ' ' || *at > '~' || *at == '"' || *at == '\\')
            return false;
    return text.size > 0;
}

static void put_field(const LogField *field, bool as_json) {
    put_format(as_json ? ",\"%s\":" : " %s=", field->name);
    if (!field->text.data)
        put_format("%.*f%s", field->decimals, field->number, as_json ? "" : field->unit);
    else if (!as_json && is_one_word(field->text))
        put(field->text);
    else
        put_quoted(field->text);
}

// RFC 3339, in UTC.
static void put_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    char text[32];
    strftime(text, sizeof text, "%FT%T", gmtime_r(&now.tv_sec, &(struct tm){0}));
    put_format("%s.%03ldZ", text, now.tv_nsec / 1000000);
}

static void put_json(const Line *line, const LogFields *fields) {
    put(STR("{"));
    if (!settings.is_journal) {
        put(STR("\"time\":\""));
        put_time();
        put(STR("\","));
    }
    put_format("\"level\":\"%s\",\"message\":", levels[line->level].name);
    put_quoted(str_from(line->message));
    for (int i = 0; fields && i < fields->count; i++)
        put_field(&fields->items[i], true);
    put(STR("}"));
}

static void put_text(const Line *line, const LogFields *fields, bool is_timed) {
    if (is_timed) {
        put_time();
        put_format(" %s ", levels[line->level].name);
    }
    put_format("tessera: %s", is_timed ? "" : levels[line->level].label);
    put(str_from(line->message));
    for (int i = fields ? fields->in_message : 0; fields && i < fields->count; i++)
        put_field(&fields->items[i], false);
}

static void put_erasure(void) {
    if (out.is_drawn)
        put(STR(ERASE_LINE));
    out.is_drawn = false;
}

// Lines

static void write_line(const Line *line, const LogFields *fields, bool is_verbatim) {
    pthread_mutex_lock(&out.lock);
    put_erasure();
    if (settings.is_journal)
        put_format("<%d>", levels[line->level].priority);
    if (settings.format == LOG_JSON)
        put_json(line, fields);
    else
        put_text(line, fields, settings.format == LOG_TEXT && !settings.is_journal && !is_verbatim);
    put(STR("\n"));
    flush();
    pthread_mutex_unlock(&out.lock);
}

static PRINTF_LIKE(2, 0) Line make_line(LogLevel level, const char *format, va_list arguments) {
    Line line = {.level = level};
    vsnprintf(line.message, sizeof line.message, format, arguments);
    utf8_make_printable(line.message);
    return line;
}

void log_line(LogLevel level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const Line line = make_line(level, format, arguments);
    va_end(arguments);
    if (settings.is_holding && level < LOG_ERROR) {
        ARRAY_PUSH(settings.held, settings.held_count, settings.held_capacity, line);
    } else if (log_shows(level)) {
        write_line(&line, NULL, false);
    }
}

void log_verbatim(LogLevel level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const Line line = make_line(level, format, arguments);
    va_end(arguments);
    write_line(&line, NULL, true);
}

void log_hold(void) {
    settings.is_holding = true;
}

void log_release(const char *heading) {
    settings.is_holding = false;
    if (heading)
        log_info("%s", heading);
    for (size_t i = 0; i < settings.held_count; i++)
        log_line(settings.held[i].level, "%s", settings.held[i].message);
    free(settings.held);
    settings.held = NULL;
    settings.held_count = settings.held_capacity = 0;
}

static void add_field(LogFields *fields, LogField field) {
    assert(fields->count < MAX_LOG_FIELDS);
    fields->items[fields->count++] = field;
}

void log_add_text(LogFields *fields, const char *name, Str text) {
    add_field(fields, (LogField){name, .text = text.data ? text : STR("")});
}

void log_add_number(LogFields *fields, const char *name, double number, int decimals,
                    const char *unit) {
    add_field(fields, (LogField){name, .number = number, .decimals = decimals, .unit = unit});
}

void log_fields(LogLevel level, const LogFields *fields, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const Line line = make_line(level, format, arguments);
    va_end(arguments);
    if (log_shows(level))
        write_line(&line, fields, false);
}

// The live line

// 0 unless standard error is a terminal that can redraw a line.
static int terminal_columns(void) {
    struct winsize window;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0)
        return 0;
    const char *kind = getenv("TERM");
    if (kind && strcmp(kind, "dumb") == 0)
        return 0;
    return window.ws_col > 0 ? window.ws_col : 80;
}

bool log_can_draw(void) {
    return !settings.never_draws && settings.format != LOG_JSON && log_shows(LOG_INFO) &&
           terminal_columns() > 0;
}

void log_draw(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const Line line = make_line(LOG_INFO, format, arguments);
    va_end(arguments);
    if (!log_can_draw())
        return;
    // A line that wraps cannot be erased.
    const Str fitted = {line.message, strnlen(line.message, (size_t)terminal_columns() - 1)};
    pthread_mutex_lock(&out.lock);
    put(STR(ERASE_LINE));
    put(str_slice(fitted, 0, utf8_complete_size(fitted)));
    out.is_drawn = true;
    flush();
    pthread_mutex_unlock(&out.lock);
}

void log_erase(void) {
    pthread_mutex_lock(&out.lock);
    put_erasure();
    flush();
    pthread_mutex_unlock(&out.lock);
}
