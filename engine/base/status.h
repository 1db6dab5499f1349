// How a function reports bad outside input: a Status, with one line of text in the caller's Error.
#pragma once

#include <stdarg.h>

typedef enum {
    STATUS_OK = 0,
    STATUS_INVALID,     // a malformed request, flag or file
    STATUS_NOT_FOUND,   // a missing file or folder
    STATUS_UNSUPPORTED, // well-formed, but asks for something that is not implemented
    STATUS_NO_MEMORY,
    STATUS_IO,      // a system call or the network failed
    STATUS_REFUSED, // the Hub answered, and would not give the model
    STATUS_BUSY,    // worth retrying later
} Status;

// The message names the cause and, after a semicolon, the remedy. It is one line of valid UTF-8:
// control characters in quoted input are replaced.
typedef struct {
    char message[768];
} Error;

#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

void error_set(Error *error, const char *format, ...) PRINTF_LIKE(2, 3);
void error_set_list(Error *error, const char *format, va_list arguments) PRINTF_LIKE(2, 0);

// Puts "CONTEXT: " in front of the message.
void error_prefix(Error *error, const char *format, ...) PRINTF_LIKE(2, 3);

// The same, unless `status` is STATUS_OK. Returns `status`.
static inline Status error_within(const char *context, Status status, Error *error) {
    if (status != STATUS_OK)
        error_prefix(error, "%s", context);
    return status;
}

// The message that this thread has last set, fit for a log: "..." stands for each string that it
// quotes, but for constants and for a message that it wraps. So a new message is safe unawares.
const char *error_redacted(void);

// Says what error_redacted is to give for `error`, where its author knows better.
void error_set_redacted(const Error *error, const char *redacted);

// `return FAIL(error, STATUS_INVALID, "...", ...)`. A macro, so that analysers see the status.
#define FAIL(error, status, ...) (error_set(error, __VA_ARGS__), (status))

// Returns from the calling function unless `call` gives STATUS_OK.
#define TRY(call)                                                                                  \
    do {                                                                                           \
        const Status try_status = (call);                                                          \
        if (try_status != STATUS_OK)                                                               \
            return try_status;                                                                     \
    } while (0)

// `AUTO(buffer_free) Buffer text = {0};` calls buffer_free(&text) on every way out of its block, so
// TRY may follow. The variable must be fit to release before the first of them. longjmp skips it.
#define AUTO(release) __attribute__((cleanup(release)))
