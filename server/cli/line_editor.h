// Reads messages at a terminal with libedit, on standard input and standard error. A process has
// at most one editor, as it has one terminal.
#pragma once

#include "engine/base/str.h"

typedef struct LineEditor LineEditor;

// It sets the locale's character type to UTF-8, so call it before any thread is started.
LineEditor *line_editor_open(bool keeps_history);
void line_editor_close(LineEditor **editor);

// Appends one message, which may have several lines. False at the end of the input, or when an
// interrupt is pending.
bool line_editor_read(LineEditor *editor, Buffer *message);
