// The subcommands. Each runs to its end; main prints the error of one that fails.
#pragma once

#include "server/cli/options.h"

#define DEFAULT_MODEL "Qwen/Qwen3.5-0.8B"
#define PROGRAM_SUMMARY                                                                            \
    "Runs a language model on the CPU. MODEL is a folder, a GGUF file or a Hugging Face Hub id."

typedef struct {
    const char *name; // one word, or two
    const char *synopsis, *summary;
    const FlagGroup *groups[12]; // ends with NULL
    Status (*run)(const Options *options, Error *error);
} Command;

// The source of the help text, the man page and the shells' completions. It starts with `serve`,
// and ends with a command that has no name.
extern const Command commands[];

Status run_serve(const Options *options, Error *error);
Status run_generate(const Options *options, Error *error);
Status run_chat(const Options *options, Error *error);
Status run_plan(const Options *options, Error *error);
Status run_bench(const Options *options, Error *error);
Status run_doctor(const Options *options, Error *error);
Status run_bench_kernels(const Options *options, Error *error);
Status run_tune(const Options *options, Error *error);

extern const FlagGroup doctor_flags;

// Writes `report` to standard output, and frees it.
Status command_print(Buffer *report, Error *error);

// The same if `status`, that of making the report, is STATUS_OK. Otherwise it only frees it.
Status command_finish(Status status, Buffer *report, Error *error);
