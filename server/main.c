#include <stdio.h>

#include "engine/base/log.h"
#include "engine/base/sizes.h"
#include "server/cli/commands.h"
#include "server/cli/interrupt.h"

enum {
    EXIT_USAGE = 2
};

typedef struct {
    const char *name, *synopsis, *summary;
    const FlagGroup *groups[8];
    Status (*run)(const Options *options, Error *error);
} Command;

static const Command commands[] = {
    {"serve",
     "[MODEL]",
     "Serve the OpenAI API. The default MODEL is " DEFAULT_MODEL ".",
     {&serve_flags, &access_flags, &model_flags, &placement_flags, &general_flags, &ignored_flags,
      &refused_flags},
     run_serve},
    {"generate",
     "MODEL --prompt TEXT",
     "Continue a text, or answer one message.",
     {&generate_flags, &reply_flags, &model_flags, &placement_flags, &general_flags},
     run_generate},
    {"chat",
     "MODEL",
     "Talk to a model in the terminal.",
     {&reply_flags, &model_flags, &placement_flags, &general_flags},
     run_chat},
    {"plan",
     "MODEL",
     "Show how a model would be placed on the NUMA nodes. It needs only config.json.",
     {&plan_flags, &model_flags, &placement_flags, &general_flags},
     run_plan},
};

static void print_overview(void) {
    puts("usage: tessera COMMAND [MODEL] [FLAGS]\n\n"
         "Runs a language model on the CPU. MODEL is a folder, or a Hugging Face Hub id.\n\n"
         "Commands:");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        printf("  %-10s%s\n", commands[i].name, commands[i].summary);
    puts("\n`tessera COMMAND --help` lists a command's flags. Flags alone mean `serve`.");
}

static int run(const Command *command, char *const *arguments) {
    Options options;
    Error error;
    int exit_status = EXIT_SUCCESS;
    if (options_parse(command->groups, arguments, &options, &error) != STATUS_OK) {
        exit_status = EXIT_USAGE;
    } else if (options.help) {
        printf("usage: tessera %s %s [FLAGS]\n\n%s\n", command->name, command->synopsis,
               command->summary);
        flags_print_help(command->groups);
    } else if (options.version) {
        puts("tessera " TESSERA_VERSION);
    } else if (command->run(&options, &error) != STATUS_OK) {
        exit_status = EXIT_FAILURE;
    }
    if (exit_status != EXIT_SUCCESS)
        log_error("%s", error.message);
    options_free(&options);
    return exit_status;
}

int main(int argc, char **argv) {
    interrupt_init();
    const Str first = str_from(argc > 1 ? argv[1] : "--help");
    if (str_is(first, "--help") || str_is(first, "-h") || str_is(first, "help")) {
        print_overview();
        return EXIT_SUCCESS;
    }
    // vLLM's container is started with the flags of `serve` and no command.
    if (first.data[0] == '-')
        return run(&commands[0], argv + 1);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (str_is(first, commands[i].name))
            return run(&commands[i], argv + 2);
    log_error("unknown command '%.200s'; use serve, generate, chat or plan", first.data);
    return EXIT_USAGE;
}
