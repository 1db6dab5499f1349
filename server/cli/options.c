// Gathers a command's options. The command line wins over config files, and those over variables.
#include "server/cli/options.h"

#include <math.h>

#include "engine/base/file.h"
#include "engine/base/memory.h"
#include "engine/base/path.h"
#include "engine/runtime/tuning.h"
#include "server/cli/commands.h"
#include "server/cli/config_file.h"

static const Flag general[] = {
    FLAG("--config", "FILE", FLAG_TEXT, config,
         "a YAML file of flags, which the command line overrides"),
    FLAG("--help", "", FLAG_SWITCH, help, "print this text", .alias = "-h"),
    FLAG("--version", "", FLAG_SWITCH, version, "print the version"),
};

static const Flag hub[] = {
    FLAG("--download-dir", "FOLDER", FLAG_TEXT, download_dir, "in place of $HF_HUB_CACHE"),
    FLAG("--hf-token", "TOKEN", FLAG_TEXT, hf_token, "in place of $HF_TOKEN"),
};

static const Flag report[] = {
    FLAG("--json", "", FLAG_SWITCH, json, "print JSON instead of tables"),
};

const FlagGroup general_flags = {"General", general, COUNT_OF(general)};
const FlagGroup hub_flags = {"Hub", hub, COUNT_OF(hub)};
const FlagGroup report_flags = {"Report", report, COUNT_OF(report)};

// Reads the file of each --config, in turn.
static Status parse_configs(FlagParser *parser, char *const *arguments, Error *error) {
    for (; *arguments; arguments++) {
        const char *path = NULL;
        if (strcmp(*arguments, "--config") == 0)
            path = arguments[1];
        else if (starts_with(*arguments, "--config="))
            path = strchr(*arguments, '=') + 1;
        if (path) {
            TRY(flag_expand_path(parser->arena, &path, error));
            TRY(config_file_parse(parser, path, error));
        }
    }
    return STATUS_OK;
}

// A list takes every argument up to the next flag. If it took MODEL, the default would be served.
static Status check_lost_model(const Options *options, const Words *list, const char *flag,
                               Error *error) {
    const char *last = list->count > 1 ? list->items[list->count - 1] : "";
    if (options->engine.model || !(folder_exists(last) || file_exists(last)))
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID, "%s has taken the model's path as a value; put MODEL first",
                flag);
}

static Status read_arguments(const Command *command, FlagParser *parser, char *const *arguments,
                             Error *error) {
    Options *options = parser->options;
    TRY(flags_store_presets(parser, error));
    TRY(parse_configs(parser, arguments, error));
    const char *configured_model = options->engine.model;
    const Status status = flags_parse(parser, arguments, error);
    if (status != STATUS_OK) {
        command_explain(command, arguments, parser->unknown, error);
        return status;
    }
    if (parser->operand && options->engine.model != configured_model)
        return FAIL(error, STATUS_INVALID, "both '%.200s' and --model name a model; give only one",
                    parser->operand);
    if (parser->operand) {
        options->engine.model = parser->operand;
        TRY(flag_expand_path(&options->arena, &options->engine.model, error));
    }
    TRY(check_lost_model(options, &options->served_model_names, "--served-model-name", error));
    return check_lost_model(options, &options->api_keys, "--api-key", error);
}

// Two members of vLLM's --logging-config stand for flags. Those win over it, and it over variables.
static Status read_fallbacks(FlagParser *parser, Error *error) {
    const Options *options = parser->options;
    JSON_FOR_EACH (member, options->log.config) {
        const Str key = json_key(member);
        const char *name = str_is(key, "formatter")   ? "--log-format"
                           : str_is(key, "log_level") ? "--log-level"
                                                      : NULL;
        const Flag *flag = name ? flag_named(parser->groups, name) : NULL;
        if (flag && json_type(member) != JSON_NULL)
            TRY(flags_fall_back(parser, flag, "--logging-config", json_string(member).data, error));
        else if (!name && !parser->server_groups)
            log_info("--logging-config.%.60s has no effect: it is for Python's logging", key.data);
    }
    return options->help || options->version ? STATUS_OK : flags_read_variables(parser, error);
}

// No shell has read the variables of a unit or a container. The Hub's client expands its own.
static void expand_path_variables(void) {
    static const char *const names[] = {"TESSERA_TUNING", "TESSERA_OFFLOAD_MODULE",
                                        "XDG_CONFIG_HOME", "SSL_CERT_FILE"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        AUTO_FREE char *path = path_expand(getenv(names[i]));
        if (path)
            setenv(names[i], path, true);
    }
}

static void meet_environment(Options *options) {
    expand_path_variables();
    if (options->download_dir)
        setenv("HF_HUB_CACHE", options->download_dir, true);
    if (options->hf_token)
        setenv("HF_TOKEN", options->hf_token, true);
    if (!options->engine.tuning) {
        options->engine.tuning = options->found_tuning = tuning_find();
        options->engine.tuning_is_optional = true;
    }
}

Status options_parse(const struct Command *command, char *const *arguments, Options *options,
                     Error *error) {
    // These have a meaning for 0, so another value says that they are unset.
    *options = (Options){
        .engine.store_bytes = SIZE_MAX,
        .service.log.max_characters = -1,
        .sampling = {.temperature = NAN,
                     .top_k = TOP_K_UNSET,
                     .top_p = NAN,
                     .min_p = NAN,
                     .presence_penalty = NAN,
                     .frequency_penalty = NAN,
                     .repetition_penalty = NAN},
    };
    FlagParser parser = command_parser(command, options, &options->arena);
    const Status parsed = read_arguments(command, &parser, arguments, error);
    // Even after a failure, which is to be logged as they ask.
    const Status rest = read_fallbacks(&parser, parsed == STATUS_OK ? error : &(Error){{0}});
    free(parser.used.items);
    TRY(parsed);
    TRY(rest);

    meet_environment(options);
    options->chat |= options->images.count > 0;
    options->service.access.host = options->http.host;
    options->service.access.keys = options->api_keys;
    if (options->service.max_requests == 0)
        options->service.max_requests = MAX(LEAST_QUEUE, 2 * options->engine.max_num_seqs);
    return STATUS_OK;
}

void options_free(Options *options) {
    FOR_EACH_COMMAND (command)
        FOR_EACH_GROUP (group, command->groups)
            FOR_EACH_FLAG (flag, *group)
                flag_clear(flag, options);
    free(options->found_tuning);
    arena_free(&options->arena);
}
