// --config: a YAML mapping from the names of flags to their values, as vLLM reads it. What YAML
// would drop or change without a word is refused.
#pragma once

#include "server/cli/parser.h"

// Sets the flags that the file names, but passes over those that only the server has. An error
// gives the path and the line, and quotes no key.
Status config_file_parse(FlagParser *parser, const char *path, Error *error);
