#include "engine/base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "engine/base/redact.h"
#include "engine/base/utf8.h"

static _Thread_local Redaction last;

void error_set_list(Error *error, const char *format, va_list arguments) {
    const Error redacted = redact(&last, format, arguments);
    Error next; // the arguments may point into the old message
    vsnprintf(next.message, sizeof next.message, format, arguments);
    utf8_make_printable(next.message);
    *error = next;
    last = (Redaction){next, redacted};
}

void error_set(Error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_set_list(error, format, arguments);
    va_end(arguments);
}

void error_prefix(Error *error, const char *format, ...) {
    Error context;
    va_list arguments;
    va_start(arguments, format);
    const Error redacted_context = redact(&last, format, arguments);
    vsnprintf(context.message, sizeof context.message / 2, format, arguments);
    va_end(arguments);

    const char *cause = strcmp(error->message, last.whole.message) == 0 ? error_redacted() : "...";
    char redacted[2 * sizeof(Error) + 2];
    snprintf(redacted, sizeof redacted, "%s: %s", redacted_context.message, cause);
    error_set(error, "%s: %s", context.message, error->message);
    error_set_redacted(error, redacted);
}

const char *error_redacted(void) {
    return last.redacted.message;
}

void error_set_redacted(const Error *error, const char *redacted) {
    Redaction next = {.whole = *error};
    memcpy(next.redacted.message, redacted, strnlen(redacted, sizeof next.redacted.message - 1));
    last = next;
}
