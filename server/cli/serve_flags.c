// The flags of `serve` that are not the engine's.
#include <errno.h>
#include <limits.h>

#include "server/cli/options.h"

static Status check_host(const char *text, Error *error) {
    const char *colon = strchr(text, ':'); // an IPv6 address has several
    if (!strchr(text, '/') && (!colon || colon != strrchr(text, ':')))
        return STATUS_OK;
    return FAIL(
        error, STATUS_INVALID,
        "--host cannot be '%.100s'; give only a name or an address, and the port with --port",
        text);
}

static Status read_seed(const Flag *flag, const char *text, void *seed, Error *error) {
    char *end;
    errno = 0;
    *(uint64_t *)seed = strtoull(text, &end, 10);
    if (end > text && !*end && errno == 0)
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID, "%s '%.40s' is no seed; give a whole number of 64 bits",
                flag->name, text);
}

static const Flag serve[] = {
    FLAG("--host", "HOST", FLAG_TEXT, http.host, "the name or address to listen on",
         .variable = "TESSERA_HOST", .preset = "127.0.0.1", .guards = true, .check = check_host),
    FLAG("--port", "N", FLAG_INT, http.port, "0 takes a free port", 0, 65535, .preset = "8000"),
    FLAG("--served-model-name", "NAME...", FLAG_WORDS, served_model_names,
         "what clients call the model; responses use the first", .otherwise = "MODEL"),
    FLAG("--reasoning-field", "NAME", FLAG_CHOICE, reasoning_fields,
         "where a message has its reasoning", .preset = "both",
         .choices = CHOICES(CHOICE("both", FIELD_REASONING | FIELD_REASONING_CONTENT),
                            CHOICE("reasoning", FIELD_REASONING),
                            CHOICE("reasoning_content", FIELD_REASONING_CONTENT))),
    FLAG("--enable-auto-tool-choice", "", FLAG_SWITCH, enable_auto_tool_choice, "always on"),
    FLAG("--chat-template-content-format", "FORMAT", FLAG_CHOICE, service.content_format,
         "string puts a line break between a message's texts",
         .choices =
             CHOICES(CHOICE("auto", CONTENT_FORMAT_OPENAI), CHOICE("openai", CONTENT_FORMAT_OPENAI),
                     CHOICE("string", CONTENT_FORMAT_STRING))),
    FLAG("--seed", "N", FLAG_CUSTOM, service.seed,
         "requests without a seed get theirs from it, in turn", .read = read_seed,
         GIVEN(service.has_seed)),
    FLAG("--max-logprobs", "N", FLAG_INT, service.max_logprobs,
         "the most alternatives for a token; -1 is any", -1, INT_MAX, .preset = "20"),
    FLAG("--root-path", "PATH", FLAG_TEXT, service.root_path,
         "a prefix that a proxy leaves on paths"),
    FLAG("--max-num-queued-reqs", "N", FLAG_INT, service.max_requests,
         "the most requests running or waiting", 1, 8192,
         .otherwise = NUMBER_TEXT(LEAST_QUEUE) ", or twice --max-num-seqs"),
    FLAG("--responses-store-ttl", "SECONDS", FLAG_FLOAT, service.store_ttl,
         "how long an unused response is kept; 0 is no limit", 0, 365 * DAY, .preset = "86400"),
    FLAG("--queue-timeout", "SECONDS", FLAG_FLOAT, service.queue_timeout,
         "the longest wait to start; 0 is no limit", 0, DAY, .preset = "600"),
    FLAG("--heartbeat-interval", "SECONDS", FLAG_FLOAT, http.heartbeat_seconds,
         "for a silent stream; 0 is none", 0, DAY, .preset = "10"),
    FLAG("--shutdown-timeout", "SECONDS", FLAG_FLOAT, shutdown_timeout,
         "how long requests go on after SIGTERM", 0, DAY,
         .preset = "25"), // Kubernetes kills after 30
    FLAG("--enable-force-include-usage", "", FLAG_SWITCH, service.force_include_usage,
         "put usage in every chunk of every stream"),
    FLAG("--return-tokens-as-token-ids", "", FLAG_SWITCH, service.tokens_as_ids,
         "logprobs name tokens token_id:N"),
};

static const Flag access[] = {
    FLAG("--api-key", "KEY...", FLAG_WORDS, api_keys, "clients must send one",
         .variable = "VLLM_API_KEY", .guards = true, .check = access_check_key),
    FLAG("--allowed-origins", "JSON", FLAG_JSON_LIST, service.access.allowed_origins,
         "the web pages that may call", .preset = "[]", .guards = true),
    FLAG("--allowed-methods", "JSON", FLAG_JSON_LIST, service.access.allowed_methods,
         "the methods that they may use", .preset = "[\"*\"]", .guards = true),
    FLAG("--allowed-headers", "JSON", FLAG_JSON_LIST, service.access.allowed_headers,
         "the headers that they may send", .preset = "[\"*\"]", .guards = true),
    FLAG("--allow-credentials", "", FLAG_SWITCH, service.access.allow_credentials,
         "they may send cookies"),
};

// The aliases are Python's and uvicorn's.
static const OptionChoice levels[] = {
    CHOICE("debug", LOG_DEBUG),         CHOICE("info", LOG_INFO),
    CHOICE("warning", LOG_WARNING),     CHOICE("error", LOG_ERROR),
    CHOICE("critical", LOG_CRITICAL),   ALIAS("notset", LOG_DEBUG, NULL),
    ALIAS("trace", LOG_DEBUG, NULL),    ALIAS("warn", LOG_WARNING, NULL),
    ALIAS("fatal", LOG_CRITICAL, NULL), {0},
};

static const Flag logging[] = {
    FLAG("--log-level", "LEVEL", FLAG_CHOICE, log.level, "the least that is logged",
         .choices = levels, .variable = "VLLM_LOGGING_LEVEL", .preset = "info"),
    FLAG("--log-format", "FORMAT", FLAG_CHOICE, log.format, "plain has no times", .preset = "text",
         .choices = CHOICES(CHOICE("text", LOG_TEXT), CHOICE("json", LOG_JSON),
                            CHOICE("plain", LOG_PLAIN))),
    FLAG("--logging-config", "JSON", FLAG_JSON, log.config,
         "vLLM's names for those two: log_level and formatter"),
    FLAG("--uvicorn-log-level", "LEVEL", FLAG_CHOICE, service.log.access_level,
         "the least level of requests' lines alone", .choices = levels),
    FLAG("--disable-uvicorn-access-log", "", FLAG_SWITCH, service.log.no_access_log,
         "log no requests"),
    FLAG("--disable-access-log-for-endpoints", "LIST", FLAG_WORDS, service.log.quiet_paths,
         "log no requests for these paths, such as /tokenize,/v1/models", .has_commas = true),
    FLAG("--disable-log-stats", "", FLAG_SWITCH, log.no_stats, "no periodic line of throughput"),
    FLAG("--enable-log-requests", "", FLAG_SWITCH, service.log.prompts,
         "log prompts, and what errors quote of a request"),
    FLAG("--enable-log-outputs", "", FLAG_SWITCH, service.log.outputs, "log replies too"),
    FLAG("--max-log-len", "N", FLAG_INT, service.log.max_characters,
         "the most characters logged of each", 0, INT_MAX, .otherwise = "all"),
    FLAG("--use-tqdm-on-load", "", FLAG_SWITCH, log.shows_bar, "progress bars, on a terminal",
         .preset = "on"),
    FLAG("--otlp-traces-endpoint", "URL", FLAG_TEXT, service.traces_endpoint,
         "send OpenTelemetry traces there, by gRPC or HTTP"),
};

const FlagGroup serve_flags = {"Server", serve, COUNT_OF(serve)};
const FlagGroup access_flags = {"Access", access, COUNT_OF(access)};
const FlagGroup log_flags = {"Log and traces", logging, COUNT_OF(logging)};
