// The subcommands. Each runs to its end; main prints the error of one that fails.
#pragma once

#include "server/cli/options.h"

#define DEFAULT_MODEL "Qwen/Qwen3.5-0.8B"
#define PROGRAM_SUMMARY                                                                            \
    "Runs a language model on the CPU. MODEL is a folder, a GGUF file or a Hugging Face Hub id."

typedef struct Command {
    const char *name; // one word, or two
    const char *synopsis, *summary;
    const FlagGroup *groups[16]; // ends with NULL
    Status (*run)(const Options *options, Error *error);
    Status (*report)(const Options *options, Buffer *out, Error *error); // or else this
} Command;

// The source of the help text, the man page and the shells' completions. It starts with `serve`,
// and ends with a command that has no name.
extern const Command commands[];

#define FOR_EACH_COMMAND(command)                                                                  \
    for (const Command *(command) = commands; (command)->name; (command)++)

FlagParser command_parser(const Command *command, Options *options, Arena *arena);

// Rewrites the error of a command line that has llama.cpp's flags, or another command's. `unknown`
// is the parser's.
void command_explain(const Command *command, char *const *arguments, const char *unknown,
                     Error *error);

Status run_serve(const Options *options, Error *error);
Status run_generate(const Options *options, Error *error);
Status run_chat(const Options *options, Error *error);
Status run_bench(const Options *options, Error *error);
Status report_plan(const Options *options, Buffer *out, Error *error);
Status report_doctor(const Options *options, Buffer *out, Error *error);
Status report_kernels(const Options *options, Buffer *out, Error *error);
Status report_tuning(const Options *options, Buffer *out, Error *error);

Status command_run(const Command *command, const Options *options, Error *error);

// Writes `report` to standard output, and frees it.
Status command_print(Buffer *report, Error *error);
