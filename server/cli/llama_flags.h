// The flags of llama.cpp. None is accepted, since several mean something a little different here,
// but a command line that has some is answered with the one to type instead.
#pragma once

#include "server/cli/commands.h"

// False, with `error` untouched, if no argument is a flag that only llama.cpp has. Otherwise it
// logs what becomes of each such flag, and the error gives the whole command.
bool llama_flags_explain(const Command *command, char *const *arguments, Error *error);
