#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/file.h"
#include "engine/base/interrupt.h"
#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "server/cli/commands.h"
#include "server/cli/help.h"

enum {
    EXIT_USAGE = 2
};

static void print_overview(void) {
    puts("usage: tessera COMMAND [MODEL] [FLAGS]\n\n" PROGRAM_SUMMARY "\n\nCommands:");
    FOR_EACH_COMMAND (command)
        printf("  %-15s%s\n", command->name, command->summary);
    puts("\n`tessera COMMAND --help` lists a command's flags. Flags alone mean `serve`.");
}

// As in vLLM, one that is not above 0 means the default.
static Status read_interval(double *seconds, Error *error) {
    const char *variable = getenv("VLLM_LOG_STATS_INTERVAL");
    char *end = NULL;
    const double given = variable ? strtod(variable, &end) : 0;
    if ((end && *end) || !isfinite(given))
        return FAIL(error, STATUS_INVALID,
                    "VLLM_LOG_STATS_INTERVAL is '%.40s'; give a number of seconds", variable);
    *seconds = given > 0 ? given : 10;
    return STATUS_OK;
}

// Whatever fails, the format is set first, so that the error is in it.
static Status set_up_log(Options *options, Error *error) {
    LogFlags *flags = &options->log;
    log_set_format(flags->format);
    log_set_level(flags->level);
    if (!flags->shows_bar)
        log_forbid_drawing();
    const LogOptions *requests = &options->service.log;
    if (requests->outputs && !requests->prompts)
        return FAIL(error, STATUS_INVALID,
                    "--enable-log-outputs needs --enable-log-requests; give both, or neither");
    if (requests->prompts)
        log_warning("--enable-log-requests puts users' prompts in this log%s",
                    log_shows(LOG_INFO) ? "" : ", but only with --log-level info");
    return read_interval(&flags->stats_seconds, error);
}

// Only a server's log has times and formats, and the lines that its flags cause are in them too.
static Status parse(const Command *command, char *const *arguments, Options *options,
                    Error *error) {
    if (command->run != run_serve)
        return options_parse(command, arguments, options, error);
    log_hold();
    const Status parsed = options_parse(command, arguments, options, error);
    const Status configured = set_up_log(options, parsed == STATUS_OK ? error : &(Error){{0}});
    const Status status = parsed == STATUS_OK ? configured : parsed;
    const bool serves = status == STATUS_OK && !options->help && !options->version;
    log_release(serves ? "version " TESSERA_VERSION : NULL);
    return status;
}

static int run(const Command *command, char *const *arguments) {
    Options options;
    Error error;
    int exit_status = EXIT_SUCCESS;
    if (parse(command, arguments, &options, &error) != STATUS_OK) {
        exit_status = EXIT_USAGE;
    } else if (options.help) {
        printf("usage: tessera %s %s\n\n%s\n", command->name, command->synopsis, command->summary);
        help_print(command->groups);
    } else if (options.version) {
        puts("tessera " TESSERA_VERSION);
    } else if (command_run(command, &options, &error) != STATUS_OK) {
        exit_status = EXIT_FAILURE;
    }
    if (exit_status != EXIT_SUCCESS)
        log_verbatim(LOG_ERROR, "%s", error.message);
    options_free(&options);
    return exit_status;
}

// NULL if there is no such command.
static const Command *find_command(const char *first, const char *second) {
    AUTO_FREE char *name = second ? mem_format("%s %s", first, second) : mem_format("%s", first);
    const Command *command = commands;
    while (command->name && strcmp(command->name, name) != 0)
        command++;
    return command->name ? command : NULL;
}

// What people type who know vLLM, llama.cpp or Ollama.
static void log_unknown_command(const char *word) {
    const char *meant = strcmp(word, "run") == 0        ? "chat"
                        : strcmp(word, "complete") == 0 ? "generate"
                        : strcmp(word, "version") == 0  ? "--version"
                                                        : NULL;
    for (const Command *command = commands; command->name && !meant; command++)
        if (str_edit_distance(str_from(word), str_from(command->name)) <= 1 ||
            starts_with(word, command->name))
            meant = command->name;
    if (strpbrk(word, "/.") || (!meant && folder_exists(word)))
        log_error("a command must come before the model; try `tessera serve %.200s`", word);
    else if (meant)
        log_error("unknown command '%.200s'; did you mean `tessera %s`?", word, meant);
    else
        log_error("unknown command '%.200s'; `tessera --help` lists the commands", word);
}

int main(int argc, char **argv) {
    interrupt_init();
    const Str first = str_from(argc > 1 ? argv[1] : "--help");
    const Command *topic =
        argc > 2 && str_is(first, "help") ? find_command(argv[2], argv[3]) : NULL;
    if (topic)
        return run(topic, (char *[]){"--help", NULL});
    if (STR_IS_ANY(first, "--help", "-h", "help")) {
        print_overview();
        return EXIT_SUCCESS;
    }
    // vLLM's container is started with the flags of `serve` and no command.
    if (first.data[0] == '-')
        return run(&commands[0], argv + 1);
    for (int words = argc > 2 ? 2 : 1; words > 0; words--) {
        const Command *command = find_command(argv[1], words == 2 ? argv[2] : NULL);
        if (command)
            return run(command, argv + 1 + words);
    }
    log_unknown_command(first.data);
    return EXIT_USAGE;
}
