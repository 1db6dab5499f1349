#include "server/cli/logging.h"

#include <math.h>
#include <strings.h>

#include "engine/base/sizes.h"

static Status read_format(const char *source, const char *text, Error *error) {
    static const char *const names[] = {
        [LOG_PLAIN] = "plain", [LOG_TEXT] = "text", [LOG_JSON] = "json"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcasecmp(text, names[i]) == 0) {
            log_set_format((LogFormat)i);
            return STATUS_OK;
        }
    }
    return FAIL(error, STATUS_INVALID, "%s '%.40s' is no format; use text, json or plain", source,
                text);
}

// Python's names and uvicorn's.
static Status read_level(const char *source, const char *text, LogLevel *level, Error *error) {
    static const struct {
        const char *name;
        LogLevel level;
    } names[] = {{"notset", LOG_DEBUG}, {"trace", LOG_DEBUG},       {"debug", LOG_DEBUG},
                 {"info", LOG_INFO},    {"warning", LOG_WARNING},   {"warn", LOG_WARNING},
                 {"error", LOG_ERROR},  {"critical", LOG_CRITICAL}, {"fatal", LOG_CRITICAL}};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcasecmp(text, names[i].name) == 0) {
            *level = names[i].level;
            return STATUS_OK;
        }
    }
    return FAIL(error, STATUS_INVALID,
                "%s '%.40s' is no level; use debug, info, warning, error or critical", source,
                text);
}

// The flags win over vLLM's --logging-config, and that over the variable.
static Status set_format_and_level(const LogFlags *flags, const Json *config, Error *error) {
    const Json *formatter = json_get(config, "formatter"), *least = json_get(config, "log_level");
    log_set_format(LOG_TEXT);
    if (flags->format)
        TRY(read_format("--log-format", flags->format, error));
    else if (formatter)
        TRY(read_format("--logging-config.formatter", json_string(formatter).data, error));
    JSON_FOR_EACH (member, config)
        if (member != formatter && member != least)
            log_info("--logging-config.%.60s has no effect: it is for Python's logging",
                     json_key(member).data);

    const char *variable = getenv("VLLM_LOGGING_LEVEL");
    LogLevel level = LOG_INFO;
    if (flags->level)
        TRY(read_level("--log-level", flags->level, &level, error));
    else if (least)
        TRY(read_level("--logging-config.log_level", json_string(least).data, &level, error));
    else if (variable && *variable)
        TRY(read_level("VLLM_LOGGING_LEVEL", variable, &level, error));
    log_set_level(level);
    return STATUS_OK;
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

Status logging_configure(Options *options, Error *error) {
    LogFlags *flags = &options->log;
    Json *config = NULL;
    if (flags->config)
        TRY(json_parse(str_from(flags->config), &config, error));
    const Status status = set_format_and_level(flags, config, error);
    json_free(&config);
    TRY(status);

    if (!flags->shows_bar)
        log_forbid_drawing();
    LogOptions *requests = &options->service.log;
    if (flags->access_level)
        TRY(read_level("--uvicorn-log-level", flags->access_level, &requests->access_level, error));
    if (requests->outputs && !requests->prompts)
        return FAIL(error, STATUS_INVALID,
                    "--enable-log-outputs needs --enable-log-requests; give both, or neither");
    if (requests->prompts)
        log_warning("--enable-log-requests puts users' prompts in this log%s",
                    log_shows(LOG_INFO) ? "" : ", but only with --log-level info");
    return read_interval(&flags->stats_seconds, error);
}
