// What has been typed in tessera chat, in a file of libedit's that only its user can read.
#pragma once

#include <histedit.h>

#include "engine/base/str.h"

// `*path`, which the caller frees, is NULL unless the history is `kept` in a file.
History *history_open(bool kept, char **path);

// Adds a message, which a NUL follows. If the file fails, it warns, and frees and clears `*path`.
void history_remember(History *typed, char **path, Str message);
