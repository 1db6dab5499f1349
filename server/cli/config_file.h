// --config: a YAML mapping from the names of flags to their values, as vLLM reads it.
#pragma once

#include "server/cli/flags.h"

// Appends the arguments that the file stands for, which live in `arena`, and then a NULL.
Status config_file_read(const char *path, Arena *arena, Words *arguments, Error *error);
