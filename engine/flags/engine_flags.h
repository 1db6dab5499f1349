// The flags of every program that opens an engine. Their rows set an EngineOptions, or any struct
// that begins with one.
#pragma once

#include "engine/flags/flag.h"
#include "engine/types/options.h"

extern const FlagGroup model_flags, image_flags, prefix_flags, placement_flags;

// Those that matter only to a server.
extern const FlagGroup reply_format_flags, scheduling_flags, request_memory_flags;

// Those that a benchmark of kernels takes.
extern const FlagGroup kernel_target_flags;

// For a program that has no use for the whole syntax of a command line. As flag_store.
Status engine_flags_set(EngineOptions *options, const char *name, const char *text, Arena *arena,
                        Error *error);
