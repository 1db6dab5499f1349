// The subcommands. Each runs to its end; main prints the error of one that fails.
#pragma once

#include "server/cli/options.h"

#define DEFAULT_MODEL "Qwen/Qwen3.5-0.8B"

Status run_serve(const Options *options, Error *error);
Status run_generate(const Options *options, Error *error);
Status run_chat(const Options *options, Error *error);
Status run_plan(const Options *options, Error *error);
