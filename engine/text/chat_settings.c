#include "engine/text/chat_settings.h"

#include "engine/text/reply/reasoning.h"

typedef Status KeyReader(const Json *member, ChatSettings *settings, Error *error);

const OptionChoice reasoning_parsers[] = {
    CHOICE("qwen3", REASONING_PARSER_QWEN3),
    CHOICE("none", REASONING_PARSER_NONE),
    ALIAS("deepseek_r1", REASONING_PARSER_QWEN3, NULL),
    {0},
};

static Status read_parser(Str name, ChatSettings *settings, Error *error) {
    OptionChoice parser;
    TRY(choice_find(reasoning_parsers, "reasoning_parser", name.data, &parser, error));
    settings->splits_reasoning = parser.value != REASONING_PARSER_NONE;
    return STATUS_OK;
}

static Status refuse_key(const Json *member, Error *error) {
    return FAIL(error, STATUS_UNSUPPORTED, "%.60s is not supported; leave it out",
                json_key(member).data);
}

static Status read_reasoning_key(const Json *member, ChatSettings *settings, Error *error) {
    const Str key = json_key(member), text = json_string(member);
    if (str_is(key, "reasoning_start_str"))
        return str_is(str_trim(text), THINK_OPEN)
                   ? STATUS_OK
                   : FAIL(error, STATUS_UNSUPPORTED,
                          "reasoning_start_str is not the tag that is read; use " THINK_OPEN);
    if (!str_is(key, "reasoning_end_str"))
        return refuse_key(member, error);
    const size_t tag = str_find(text, STR(THINK_CLOSE));
    if (tag == STR_NOT_FOUND || !str_is(str_trim(str_rest(text, tag)), THINK_CLOSE))
        return FAIL(error, STATUS_UNSUPPORTED,
                    "reasoning_end_str does not end the reasoning; end it with one " THINK_CLOSE);
    buffer_append(&settings->transition, str_slice(text, 0, tag));
    return STATUS_OK;
}

// There is one backend, and it adds no properties that a schema does not ask for.
static Status read_outputs_key(const Json *member, ChatSettings *settings, Error *error) {
    const Str key = json_key(member);
    const int truth =
        json_type(member) == JSON_BOOL ? json_is_true(member) : str_truth(json_string(member));
    if (str_is(key, "disable_any_whitespace") && truth >= 0)
        settings->prefers_compact_json = truth;
    else if (truth != 0 &&
             !STR_IS_ANY(key, "backend", "disable_fallback", "disable_additional_properties"))
        return refuse_key(member, error);
    return STATUS_OK;
}

// Either config may name the parser. Null and "" leave a default, as in vLLM.
static Status read_config(const char *flag, const Json *config, KeyReader *read_key,
                          ChatSettings *settings, Error *error) {
    JSON_FOR_EACH (member, config) {
        const bool is_blank = json_type(member) == JSON_STRING && json_string(member).size == 0;
        if (is_blank || json_type(member) == JSON_NULL)
            continue;
        const Status status = str_is(json_key(member), "reasoning_parser")
                                  ? read_parser(json_string(member), settings, error)
                                  : read_key(member, settings, error);
        TRY(error_within(flag, status, error));
    }
    return STATUS_OK;
}

Status chat_settings_read(const EngineOptions *options, ChatSettings *settings, Error *error) {
    *settings = (ChatSettings){.splits_reasoning = true};
    TRY(read_config("--structured-outputs-config", options->structured_outputs_config,
                    read_outputs_key, settings, error));
    TRY(read_config("--reasoning-config", options->reasoning_config, read_reasoning_key, settings,
                    error));
    if (options->reasoning_parser != REASONING_PARSER_UNSET)
        settings->splits_reasoning = options->reasoning_parser != REASONING_PARSER_NONE;
    return STATUS_OK;
}
