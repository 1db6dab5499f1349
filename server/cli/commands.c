#include "server/cli/commands.h"

#include <stdio.h>
#include <string.h>

#include "server/cli/llama_flags.h"

#define ENGINE_GROUPS &model_flags, &hub_flags, &image_flags, &prefix_flags, &placement_flags

const Command commands[] = {
    {"serve",
     "[MODEL] [FLAGS]",
     "Serve the OpenAI API. The default MODEL is " DEFAULT_MODEL ".",
     {&serve_flags, &access_flags, &reply_format_flags, &scheduling_flags, &request_memory_flags,
      &log_flags, ENGINE_GROUPS, &general_flags, &ignored_flags, &refused_flags},
     .run = run_serve},
    {"generate",
     "MODEL --prompt TEXT [FLAGS]",
     "Continue a text, or answer one message.",
     {&generate_flags, &reply_flags, ENGINE_GROUPS, &general_flags},
     .run = run_generate},
    {"chat",
     "MODEL [FLAGS]",
     "Talk to a model in the terminal.",
     {&chat_flags, &reply_flags, ENGINE_GROUPS, &general_flags},
     .run = run_chat},
    {"plan",
     "MODEL [FLAGS, also those of serve]",
     "Show how much RAM a server needs, and on which NUMA nodes. It needs only config.json.",
     {&report_flags, &request_memory_flags, ENGINE_GROUPS, &general_flags},
     .report = report_plan},
    {"doctor",
     "[FLAGS]",
     "Examine this machine, measure its memory bandwidth, and say what to change.",
     {&doctor_flags, &report_flags, &general_flags},
     .report = report_doctor},
    {"bench",
     "[MODEL] [FLAGS]",
     "Measure prefill and decode against the machine's limits, and against other engines.",
     {&bench_flags, &rival_flags, &report_flags, ENGINE_GROUPS, &general_flags},
     .run = run_bench},
    {"bench kernels",
     "[MODEL] [FLAGS]",
     "Time each tier's kernels beside oneDNN, on a model's shapes. It loads no weights.",
     {&kernel_flags, &kernel_target_flags, &measure_flags, &report_flags, &general_flags},
     .report = report_kernels},
    {"tune",
     "[MODEL] [FLAGS]",
     "Measure the choices that depend on this machine, and save them for the other commands.",
     {&tune_flags, &kernel_target_flags, &measure_flags, &report_flags, &general_flags},
     .report = report_tuning},
    {0},
};

FlagParser command_parser(const Command *command, Options *options, Arena *arena) {
    return (FlagParser){
        .groups = command->groups,
        .server_groups = command == commands ? NULL : commands->groups,
        .takes_servers = command->report == report_plan,
        .options = options,
        .arena = arena,
    };
}

void command_explain(const Command *command, char *const *arguments, const char *unknown,
                     Error *error) {
    if (llama_flags_explain(command, arguments, error) || !unknown)
        return;
    const Str name = {unknown, strcspn(unknown, "=")};
    FOR_EACH_COMMAND (other) {
        const FlagParser parser = {.groups = other->groups};
        FlagUse use;
        if (flags_find(&parser, name, &use, &(Error){{0}}) == STATUS_OK) {
            error_set(error, "%s is a flag of `tessera %s`, and not of `%s`; leave it out",
                      use.flag->name, other->name, command->name);
            return;
        }
    }
}

Status command_print(Buffer *report, Error *error) {
    const bool written = fputs(buffer_str(report).data, stdout) != EOF && fflush(stdout) == 0;
    buffer_free(report);
    return written ? STATUS_OK
                   : FAIL(error, STATUS_IO, "cannot write the report; check where the output goes");
}

Status command_run(const Command *command, const Options *options, Error *error) {
    if (command->run)
        return command->run(options, error);
    Buffer report = {0};
    const Status status = command->report(options, &report, error);
    if (status == STATUS_OK)
        return command_print(&report, error);
    buffer_free(&report);
    return status;
}
