// Formats a message with none of the outside text that it quotes.
#pragma once

#include "engine/base/status.h"

// A message, and the same as `redact` has written it.
typedef struct {
    Error whole, redacted;
} Redaction;

// As vsnprintf, but each string argument is written as "...". Two kinds are kept: a constant of
// the program, which no request can have chosen; and `inner`, in its redacted form.
Error redact(const Redaction *inner, const char *format, va_list arguments) PRINTF_LIKE(2, 0);
