// Where vLLM has a flag for the same thing, ours has its name.
#include "server/cli/options.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <string.h>

#include "bench/kernels/tune.h"
#include "engine/base/file.h"
#include "engine/base/log.h"
#include "engine/base/path.h"
#include "engine/base/sizes.h"
#include "engine/runtime/tuning_path.h"
#include "server/cli/commands.h"
#include "server/cli/config_file.h"

enum {
    DAY = 86400
};

// After the help text comes the range of a number.
#define FLAG(flag_name, value_name, flag_type, member, ...)                                        \
    {                                                                                              \
        .name = (flag_name), .value = (value_name), .type = (flag_type),                           \
        .offset = offsetof(Options, member), .help = __VA_ARGS__                                   \
    }

static Status check_content_format(const char *text, Error *error) {
    if (strcmp(text, "auto") == 0 || strcmp(text, "openai") == 0 || strcmp(text, "string") == 0)
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID, "'%.40s' is no format; use auto, openai or string", text);
}

static Status check_host(const char *text, Error *error) {
    const char *colon = strchr(text, ':'); // an IPv6 address has several
    if (!strchr(text, '/') && (!colon || colon != strrchr(text, ':')))
        return STATUS_OK;
    return FAIL(
        error, STATUS_INVALID,
        "--host cannot be '%.100s'; give only a name or an address, and the port with --port",
        text);
}

static Status check_seed(const char *text, Error *error) {
    char *end;
    errno = 0;
    (void)strtoull(text, &end, 10);
    if (end > text && !*end && errno == 0)
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID, "'%.40s' is no seed; give a whole number of 64 bits", text);
}

#define REQUEST_MEMORY_FLAG                                                                        \
    FLAG("--request-memory-bytes", "N", FLAG_BYTES, engine.request_memory_bytes,                   \
         "the most for all requests' bodies, images and replies", 16 << 20, INT64_C(1) << 50)

#define STORE_FLAG                                                                                 \
    FLAG("--responses-store-bytes", "N", FLAG_BYTES, engine.store_bytes,                           \
         "the most for stored responses; 0 stores none", 0, INT64_C(1) << 50)

static const Flag serve[] = {
    FLAG("--host", "HOST", FLAG_TEXT, http.host,
         "the address to listen on (default $TESSERA_HOST, or 127.0.0.1)", .guards = true,
         .check = check_host),
    FLAG("--port", "N", FLAG_INT, http.port, "0 takes a free port (default 8000)", 0, 65535),
    FLAG("--served-model-name", "NAME...", FLAG_WORDS, served_model_names,
         "what clients call the model (default MODEL)"),
    FLAG("--reasoning-parser", "NAME", FLAG_TEXT, engine.reasoning_parser,
         "qwen3 (default), or none to leave reasoning in content"),
    FLAG("--reasoning-config", "JSON", FLAG_JSON, engine.reasoning_config,
         "reasoning_end_str ends a budget, and may have words before </think>"),
    FLAG("--structured-outputs-config", "JSON", FLAG_JSON, engine.structured_outputs_config,
         "disable_any_whitespace gives JSON answers one layout"),
    FLAG("--reasoning-field", "NAME", FLAG_TEXT, reasoning_field,
         "both (default), reasoning or reasoning_content"),
    FLAG("--tool-call-parser", "NAME", FLAG_TEXT, engine.tool_call_parser,
         "qwen3_coder, hermes or granite (default: as the template has calls)"),
    FLAG("--enable-auto-tool-choice", "", FLAG_SWITCH, enable_auto_tool_choice, "always on"),
    FLAG("--chat-template-content-format", "FORMAT", FLAG_TEXT, service.content_format,
         "string puts a line break between a message's texts; auto or openai",
         .check = check_content_format),
    FLAG("--seed", "N", FLAG_TEXT, service.seed,
         "requests without a seed get theirs from it, in turn", .check = check_seed),
    FLAG("--max-logprobs", "N", FLAG_INT, service.max_logprobs,
         "the most alternatives for a token; -1 is any (default 20)", -1, INT_MAX),
    FLAG("--root-path", "PATH", FLAG_TEXT, service.root_path,
         "a prefix that a proxy leaves on paths"),
    FLAG("--max-num-queued-reqs", "N", FLAG_INT, service.max_requests,
         "the most requests running or waiting (default 384)", 1, 8192),
    REQUEST_MEMORY_FLAG,
    STORE_FLAG,
    FLAG("--responses-store-ttl", "SECONDS", FLAG_FLOAT, service.store_ttl,
         "how long an unused one is kept; 0 is no limit (default 86400)", 0, 365 * DAY),
    FLAG("--queue-timeout", "SECONDS", FLAG_FLOAT, service.queue_timeout,
         "the longest wait to start; 0 is none (default 600)", 0, DAY),
    FLAG("--scheduling-policy", "POLICY", FLAG_TEXT, engine.scheduling_policy, "fcfs or priority"),
    FLAG("--long-prefill-token-threshold", "N", FLAG_INT, engine.long_prefill_token_threshold,
         "the most tokens of one prompt in a step", 0, INT_MAX),
    FLAG("--max-token-gap", "SECONDS", FLAG_FLOAT, engine.max_token_gap,
         "a reply's longest wait while prompts are read", 0, DAY),
    FLAG("--heartbeat-interval", "SECONDS", FLAG_FLOAT, http.heartbeat_seconds,
         "for a silent stream; 0 is none (default 10)", 0, DAY),
    FLAG("--shutdown-timeout", "SECONDS", FLAG_FLOAT, shutdown_timeout,
         "how long requests go on after SIGTERM (default 25)", 0, DAY),
    FLAG("--enable-force-include-usage", "", FLAG_SWITCH, service.force_include_usage,
         "put usage in every chunk of every stream"),
    FLAG("--return-tokens-as-token-ids", "", FLAG_SWITCH, service.tokens_as_ids,
         "logprobs name tokens token_id:N"),
    FLAG("--log-level", "LEVEL", FLAG_TEXT, log.level,
         "debug, info (default), warning, error or critical; also $VLLM_LOGGING_LEVEL"),
    FLAG("--log-format", "FORMAT", FLAG_TEXT, log.format,
         "text (default), json or plain, which has no times"),
    FLAG("--logging-config", "JSON", FLAG_JSON, log.config,
         "vLLM's names for those two: log_level and formatter"),
    FLAG("--uvicorn-log-level", "LEVEL", FLAG_TEXT, log.access_level,
         "the least level of requests' lines alone"),
    FLAG("--disable-uvicorn-access-log", "", FLAG_SWITCH, service.log.no_access_log,
         "log no requests"),
    FLAG("--disable-access-log-for-endpoints", "LIST", FLAG_TEXT, service.log.quiet_paths,
         "log no requests for these paths, such as /tokenize,/v1/models"),
    FLAG("--disable-log-stats", "", FLAG_SWITCH, log.no_stats, "no periodic line of throughput"),
    FLAG("--enable-log-requests", "", FLAG_SWITCH, service.log.prompts,
         "log prompts, and what errors quote of a request"),
    FLAG("--enable-log-outputs", "", FLAG_SWITCH, service.log.outputs, "log replies too"),
    FLAG("--max-log-len", "N", FLAG_INT, service.log.max_characters,
         "the most characters logged of each (default: all)", 0, INT_MAX),
    FLAG("--use-tqdm-on-load", "", FLAG_SWITCH, log.shows_bar,
         "on by default: progress bars, on a terminal"),
    FLAG("--otlp-traces-endpoint", "URL", FLAG_TEXT, service.traces_endpoint,
         "send OpenTelemetry traces there, by gRPC or HTTP"),
};

static const Flag access[] = {
    FLAG("--api-key", "KEY...", FLAG_WORDS, api_keys,
         "clients must send one (default $VLLM_API_KEY)", .guards = true,
         .check = access_check_key),
    FLAG("--allowed-origins", "JSON", FLAG_TEXT, service.access.allowed_origins,
         "the web pages that may call (default none)", .guards = true),
    FLAG("--allowed-methods", "JSON", FLAG_TEXT, service.access.allowed_methods,
         "the methods that they may use (default any)", .guards = true),
    FLAG("--allowed-headers", "JSON", FLAG_TEXT, service.access.allowed_headers,
         "the headers that they may send (default any)", .guards = true),
    FLAG("--allow-credentials", "", FLAG_SWITCH, service.access.allow_credentials,
         "they may send cookies"),
};

static const Flag generate[] = {
    FLAG("--prompt", "TEXT", FLAG_TEXT, prompt, "the text to continue"),
    FLAG("--chat", "", FLAG_SWITCH, chat, "answer the prompt as a user's message instead"),
    FLAG("--image", "FILE...", FLAG_WORDS, images,
         "show these files or URLs first; implies --chat"),
};

static const Flag chat[] = {
    FLAG("--history", "", FLAG_SWITCH, history,
         "keep what is typed in a private file (default; --no-history does not)"),
};

static const Flag reply[] = {
    FLAG("--system-prompt", "TEXT", FLAG_TEXT, system_prompt, "a chat's system message"),
    FLAG("--chat-template-kwargs", "JSON", FLAG_JSON, chat_template_kwargs,
         "variables for the chat template"),
    FLAG("--max-tokens", "N", FLAG_INT, max_tokens, "the longest reply", 1, INT_MAX),
    FLAG("--temperature", "X", FLAG_FLOAT, sampling.temperature, "0 is greedy"),
    FLAG("--top-k", "N", FLAG_INT, sampling.top_k, "sample from the N best tokens; 0 is off", -1,
         INT_MAX),
    FLAG("--top-p", "X", FLAG_FLOAT, sampling.top_p, "sample from this much probability"),
    FLAG("--min-p", "X", FLAG_FLOAT, sampling.min_p, "drop tokens below this share of the best"),
    FLAG("--presence-penalty", "X", FLAG_FLOAT, sampling.presence_penalty,
         "for a token that the reply has used"),
    FLAG("--frequency-penalty", "X", FLAG_FLOAT, sampling.frequency_penalty,
         "for each time that the reply has used it"),
    FLAG("--repetition-penalty", "X", FLAG_FLOAT, sampling.repetition_penalty,
         "for a token of the prompt or the reply; 1 is off"),
    FLAG("--seed", "N", FLAG_INT, seed, "makes sampling repeatable", 0, INT_MAX),
    FLAG("--stop", "TEXT...", FLAG_WORDS, stop, "end the reply before any of these"),
    FLAG("--ignore-eos", "", FLAG_SWITCH, ignore_eos, "go on past the end-of-text token"),
};

static const Flag model[] = {
    FLAG("--model", "MODEL", FLAG_TEXT, engine.model,
         "a folder, a GGUF file, or a Hugging Face Hub id", .alias = "--model-path"),
    FLAG("--revision", "REVISION", FLAG_TEXT, engine.revision,
         "a branch, tag or commit on the Hub"),
    FLAG("--download-dir", "FOLDER", FLAG_TEXT, download_dir, "in place of $HF_HUB_CACHE"),
    FLAG("--hf-token", "TOKEN", FLAG_TEXT, hf_token, "in place of $HF_TOKEN"),
    FLAG("--load-format", "FORMAT", FLAG_TEXT, engine.load_format,
         "auto, safetensors, gguf, or dummy for random weights"),
    FLAG("--expert-imbalance", "RATIO", FLAG_FLOAT, engine.expert_imbalance,
         "for dummy: the busiest expert's tokens over the mean", 1, 1024),
    FLAG("--hf-overrides", "JSON", FLAG_JSON, engine.hf_overrides, "changes to config.json"),
    FLAG("--generation-config", "SOURCE", FLAG_TEXT, engine.generation_config,
         "of sampling defaults: auto, vllm for neutral, or a folder"),
    FLAG("--override-generation-config", "JSON", FLAG_JSON, engine.override_generation_config,
         "changes to them"),
    FLAG("--chat-template", "TEMPLATE", FLAG_TEXT, engine.chat_template,
         "a Jinja file, or the template itself"),
    FLAG("--default-chat-template-kwargs", "JSON", FLAG_JSON, engine.default_chat_template_kwargs,
         "template variables that a request may override"),
    FLAG("--dtype", "TYPE", FLAG_TEXT, engine.dtype, "auto, bfloat16 or float32"),
    FLAG("--quantization", "TYPE", FLAG_TEXT, engine.quantization,
         "int8 or int4, for feed-forward matrices that are stored as floats", .alias = "-q"),
    FLAG("--dense-quantization", "TYPE", FLAG_TEXT, engine.dense_quantization,
         "int8 or int4, for such projections and the head"),
    FLAG("--kv-cache-dtype", "TYPE", FLAG_TEXT, engine.kv_cache_dtype,
         "auto, bfloat16, or int8; fp8 is taken as int8"),
    FLAG("--max-model-len", "N", FLAG_INT, engine.max_model_len,
         "the most tokens in a prompt and its reply", 1, INT_MAX, .may_be_auto = true),
    FLAG("--max-num-seqs", "N", FLAG_INT, engine.max_num_seqs, "the most requests run at once", 1,
         INT_MAX),
    FLAG("--speculative-config", "JSON", FLAG_JSON, engine.speculative_config,
         "like {\"method\": \"mtp\", \"num_speculative_tokens\": 3}; or ngram", .alias = "-sc"),
    FLAG("--max-num-batched-tokens", "N", FLAG_INT, engine.max_num_batched_tokens,
         "the most tokens in one step", 1, INT_MAX),
    FLAG("--kv-cache-memory-bytes", "N", FLAG_BYTES, engine.kv_cache_memory_bytes,
         "the size of the KV cache, such as 4G", 1, INT64_C(1) << 50),
    FLAG("--gpu-memory-utilization", "SHARE", FLAG_FLOAT, engine.gpu_memory_utilization,
         "the most RAM to use, from 0 to 1", 0, 1),
    FLAG("--isa", "TIER", FLAG_TEXT, engine.isa, "auto, reference, avx2, avx512 or amx"),
    FLAG("--offload", "PARTS", FLAG_TEXT, engine.offload, "to a GPU: some of head,dense,vision"),
    FLAG("--prefill-gemm", "LIBRARY", FLAG_TEXT, engine.prefill_gemm, "tessera or onednn"),
    FLAG("--tuning", "FILE", FLAG_TEXT, engine.tuning,
         "a profile from `tessera tune`, or none (default: the saved one)"),
};

static const Flag prefix[] = {
    FLAG("--enable-prefix-caching", "", FLAG_SWITCH, enable_prefix_caching,
         "on by default; --no-enable-prefix-caching turns it off"),
    FLAG("--prefix-cache-memory-bytes", "N", FLAG_BYTES, engine.prefix_cache_memory_bytes,
         "for each replica (default: half of what is left)", 1, INT64_C(1) << 50),
    FLAG("--prefix-cache-dir", "FOLDER", FLAG_TEXT, engine.prefix_cache_dir,
         "also keep it there, across restarts"),
    FLAG("--prefix-cache-disk-bytes", "N", FLAG_BYTES, engine.prefix_cache_disk_bytes,
         "the most in that folder (default 32G, or half of the space)", 1, INT64_C(1) << 50),
    FLAG("--prefix-reuse", "MODE", FLAG_TEXT, engine.prefix_reuse,
         "exact (default), or approximate to reuse text after an edit"),
    FLAG("--prefix-reuse-seam", "N", FLAG_INT, engine.prefix_reuse_seam,
         "how many of its first tokens are computed anew (default 32)", 1, INT_MAX),
};

static const Flag images[] = {
    FLAG("--language-model-only", "", FLAG_SWITCH, engine.images.language_model_only,
         "leave out the vision tower, and refuse images", .alias = "--no-mmproj"),
    FLAG("--mmproj", "FILE", FLAG_TEXT, engine.images.mmproj,
         "a GGUF model's vision tower (default: the mmproj file beside it)"),
    FLAG("--limit-mm-per-prompt", "JSON", FLAG_JSON, engine.images.limit_mm_per_prompt,
         "the most images in a prompt (default {\"image\": 100})"),
    FLAG("--mm-processor-kwargs", "JSON", FLAG_JSON, engine.images.mm_processor_kwargs,
         "min_pixels, and max_pixels (default 1048576)"),
    FLAG("--mm-processor-cache-gb", "GIB", FLAG_TEXT, engine.images.mm_processor_cache_gb,
         "for each replica's encoded images (default 0.5)"),
    FLAG("--media-io-kwargs", "JSON", FLAG_JSON, engine.images.media_io_kwargs,
         "image.rgba_background_color is behind transparency (default white)"),
    FLAG("--allowed-media-domains", "HOST...", FLAG_WORDS, allowed_media_domains,
         "fetch only from these, private ones too (default: any public host)", .guards = true),
};

static const Flag placement[] = {
    FLAG("--placement", "STRATEGY", FLAG_TEXT, engine.placement,
         "auto, slice, expert, layer or replica"),
    FLAG("--tensor-parallel-size", "N", FLAG_INT, engine.tensor_parallel_size,
         "the most sockets for one copy of the model", 1, 1024, .alias = "-tp"),
    FLAG("--data-parallel-size", "N", FLAG_INT, engine.data_parallel_size,
         "how many copies of the model run", 1, 1024, .alias = "-dp"),
    FLAG("--threads", "N", FLAG_INT, engine.threads, "compute threads, in all", 1, 1024),
    FLAG("--numa-nodes", "LIST", FLAG_TEXT, engine.numa_nodes,
         "use only these nodes, such as 0-2,5 or socket:1"),
    FLAG("--topology", "TOPOLOGY", FLAG_TEXT, engine.topology,
         "plan for an hwloc XML file or synthetic description"),
    FLAG("--no-huge-pages", "", FLAG_SWITCH, engine.no_huge_pages,
         "do without transparent huge pages"),
    FLAG("--huge-pages", "", FLAG_SWITCH, engine.huge_pages,
         "use them whatever the tuning profile says"),
};

static const Flag measure[] = {
    FLAG("--model", "MODEL", FLAG_TEXT, engine.model, "whose shapes are timed",
         .alias = "--model-path"),
    FLAG("--isa", "TIER", FLAG_TEXT, engine.isa, "auto, reference, avx2, avx512 or amx"),
    FLAG("--threads", "N", FLAG_INT, engine.threads, "compute threads, in all", 1, 1024),
    FLAG("--numa-nodes", "LIST", FLAG_TEXT, engine.numa_nodes,
         "use only these nodes, such as 0-2,5 or socket:1"),
    FLAG("--spell", "SECONDS", FLAG_FLOAT, spell_seconds,
         "the least length of one timing (default 0.03)", 0, 60),
    FLAG("--weight-bytes", "N", FLAG_BYTES, weight_bytes,
         "of random weights for each thread (default: beyond any cache)", 1, INT64_C(1) << 40),
};

static const Flag tune[] = {
    FLAG("--output", "FILE", FLAG_TEXT, tuning_output,
         "where the profile goes (default: where `serve` finds it)"),
};

static const Flag kernels[] = {
    FLAG("--formats", "NAME...", FLAG_WORDS, formats, "BF16, F16, FP8, or GGUF types like Q4_K"),
};

static const Flag plan[] = {
    FLAG("--json", "", FLAG_SWITCH, json, "print JSON instead of tables"),
};

static const Flag sizing[] = {REQUEST_MEMORY_FLAG, STORE_FLAG};

static const Flag bench[] = {
    FLAG("--dataset-path", "FILE", FLAG_TEXT, bench.dataset_path,
         "a text to cut the prompts from (default: random tokens)"),
    FLAG("--input-len", "LIST", FLAG_TEXT, bench.input_len,
         "tokens in each prompt, such as 512,2048 (default 2048)", .alias = "--random-input-len"),
    FLAG("--output-len", "N", FLAG_INT, bench.output_len, "tokens in each reply (default 128)", 1,
         1 << 16, .alias = "--random-output-len"),
    FLAG("--concurrency", "LIST", FLAG_TEXT, bench.concurrency,
         "requests that are sent together (default: 1,8,32, and a search)"),
    FLAG("--goodput", "tpot:MS", FLAG_TEXT, bench.goodput,
         "search for the most streams that keep this time a token (default tpot:100)"),
    FLAG("--request-rate", "LIST", FLAG_TEXT, bench.request_rate,
         "instead, send requests at random times: so many a second, or inf"),
    FLAG("--burstiness", "X", FLAG_TEXT, bench.burstiness,
         "of those times: 1 is Poisson (default), less is burstier, inf is even"),
    FLAG("--num-prompts", "N", FLAG_INT, bench.num_prompts,
         "requests in each repeat at a rate (default 64)", 1, 10000),
    FLAG("--repeats", "N", FLAG_INT, bench.repeats, "of each load (default 3)", 1, 1000),
    FLAG("--time-limit", "SECONDS", FLAG_FLOAT, bench.time_limit,
         "drop repeats, then loads, to end in time; 0 is none", 0, 7 * DAY),
    FLAG("--spell", "SECONDS", FLAG_FLOAT, spell_seconds,
         "for which each peak of arithmetic is timed (default 0.03)", 0, 60),
    FLAG("--seed", "N", FLAG_INT, seed, "of the prompts (default: new in each run)", 0, INT_MAX,
         .differs_in_serve = true),
    FLAG("--sweep", "", FLAG_SWITCH, bench.sweep, "also run the other placements, and one socket"),
    FLAG("--profile", "", FLAG_SWITCH, bench.profile,
         "split a step by phase, barrier wait and node"),
    FLAG("--rehearse", "", FLAG_SWITCH, bench.rehearse,
         "project the figures instead of running (default with --topology)"),
    FLAG("--no-rehearse", "", FLAG_SWITCH, bench.no_rehearse,
         "run the plan of a --topology on this machine's CPUs"),
    FLAG("--html", "FILE", FLAG_TEXT, bench.html, "also write a page with charts"),
};

static const Flag rivals[] = {
    FLAG("--peer", "COMMAND", FLAG_WORDS, bench.peers,
         "a llama-server's path and arguments, in quotes; repeatable"),
    FLAG("--url", "URL", FLAG_WORDS, bench.urls, "an OpenAI-compatible server; repeatable",
         .alias = "--base-url"),
    FLAG("--api-key", "KEY", FLAG_WORDS, api_keys, "for those (default $VLLM_API_KEY)",
         .differs_in_serve = true),
    FLAG("--served-model-name", "NAME", FLAG_WORDS, served_model_names,
         "the model at a URL (default: the first that it lists)", .differs_in_serve = true),
    FLAG("--url-sockets", "N", FLAG_INT, bench.url_sockets,
         "that the server at a URL runs on, for its figures per socket", 1, 1024),
    FLAG("--vocab-size", "N", FLAG_INT, bench.vocab_size,
         "prompts have ids below this (default: MODEL's, or 32000)", 1, INT_MAX),
};

static const Flag general[] = {
    FLAG("--config", "FILE", FLAG_TEXT, config,
         "a YAML file of flags, which the command line overrides"),
    FLAG("--help", "", FLAG_SWITCH, help, "print this text", .alias = "-h"),
    FLAG("--version", "", FLAG_SWITCH, version, "print the version"),
};

const FlagGroup serve_flags = {"Server", serve, COUNT_OF(serve)};
const FlagGroup access_flags = {"Access", access, COUNT_OF(access)};
const FlagGroup generate_flags = {"Prompt", generate, COUNT_OF(generate)};
const FlagGroup chat_flags = {"Terminal", chat, COUNT_OF(chat)};
const FlagGroup reply_flags = {"Reply (sampling defaults are the model's)", reply, COUNT_OF(reply)};
const FlagGroup model_flags = {"Model", model, COUNT_OF(model)};
const FlagGroup prefix_flags = {"Prefix cache", prefix, COUNT_OF(prefix)};
const FlagGroup image_flags = {"Images", images, COUNT_OF(images)};
const FlagGroup placement_flags = {"Placement", placement, COUNT_OF(placement)};
const FlagGroup measure_flags = {"Measurement", measure, COUNT_OF(measure)};
const FlagGroup tune_flags = {"Tuning profile", tune, COUNT_OF(tune)};
const FlagGroup kernel_flags = {"Kernels", kernels, COUNT_OF(kernels)};
const FlagGroup plan_flags = {"Report", plan, COUNT_OF(plan)};
const FlagGroup sizing_flags = {"Server (its other flags are accepted too)", sizing,
                                COUNT_OF(sizing)};
const FlagGroup bench_flags = {"Benchmark", bench, COUNT_OF(bench)};
const FlagGroup rival_flags = {"Other engines", rivals, COUNT_OF(rivals)};
const FlagGroup general_flags = {"General", general, COUNT_OF(general)};

// Reads the file of each --config, in turn.
static Status parse_configs(FlagParser *parser, char *const *arguments, Error *error) {
    for (; *arguments; arguments++) {
        const char *path = NULL;
        if (strcmp(*arguments, "--config") == 0)
            path = arguments[1];
        else if (str_starts_with(str_from(*arguments), STR("--config=")))
            path = strchr(*arguments, '=') + 1;
        if (path) {
            TRY(flags_expand_path(parser->arena, &path, error));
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

// Values that vLLM takes, and the nearest that we have.
static void translate_values(EngineOptions *engine) {
    const struct {
        const char *flag, **value, *theirs, *ours;
    } synonyms[] = {
        {"--dtype", &engine->dtype, "float", "float32"},
        {"--dtype", &engine->dtype, "float16", "bfloat16"},
        {"--dtype", &engine->dtype, "half", "bfloat16"},
        {"--load-format", &engine->load_format, "fastsafetensors", "safetensors"},
        {"--load-format", &engine->load_format, "runai_streamer", "safetensors"},
    };
    for (size_t i = 0; i < COUNT_OF(synonyms); i++) {
        if (*synonyms[i].value && strcmp(*synonyms[i].value, synonyms[i].theirs) == 0) {
            log_info("%s %s is taken as %s", synonyms[i].flag, synonyms[i].theirs,
                     synonyms[i].ours);
            *synonyms[i].value = synonyms[i].ours;
        }
    }
}

// No shell has read the variables of a unit or a container. The Hub's client expands its own.
static void expand_path_variables(void) {
    static const char *const names[] = {"TESSERA_TUNING", "TESSERA_OFFLOAD_MODULE",
                                        "XDG_CONFIG_HOME", "SSL_CERT_FILE"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char *path = path_expand(getenv(names[i]));
        if (path)
            setenv(names[i], path, true);
        free(path);
    }
}

// An empty variable is what a secret that failed to arrive looks like, so a server refuses it too.
static Status take_key_variable(const FlagParser *parser, Options *options, Error *error) {
    const char *key = getenv("VLLM_API_KEY");
    if (!key || options->api_keys.count > 0 || options->help || options->version)
        return STATUS_OK;
    words_add(&options->api_keys, key);
    FlagUse use;
    if (flags_find(parser, STR("--api-key"), &use, error) != STATUS_OK || use.is_servers ||
        !use.flag->check || use.flag->check(key, error) == STATUS_OK)
        return STATUS_OK;
    error_prefix(error, "VLLM_API_KEY");
    return STATUS_INVALID;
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
    options->service.access.host = options->http.host;
    options->service.access.keys = options->api_keys.items;
    options->service.access.key_count = options->api_keys.count;
}

Status options_parse(const struct Command *command, char *const *arguments, Options *options,
                     Error *error) {
    const char *host = getenv("TESSERA_HOST"); // the container sets it
    *options = (Options){
        .engine.store_bytes = SIZE_MAX,
        .enable_prefix_caching = true,
        .history = true,
        .http = {.host = host && *host ? host : "127.0.0.1", .port = 8000, .heartbeat_seconds = 10},
        .service = {.max_logprobs = 20,
                    .queue_timeout = 600,
                    .store_ttl = DAY,
                    .log.max_characters = -1},
        .log.shows_bar = true,
        .shutdown_timeout = 25, // Kubernetes kills after 30
        .bench = {.input_len = "2048", .output_len = 128, .repeats = 3},
        .sampling = {.temperature = NAN,
                     .top_k = TOP_K_UNSET,
                     .top_p = NAN,
                     .min_p = NAN,
                     .presence_penalty = NAN,
                     .frequency_penalty = NAN,
                     .repetition_penalty = NAN},
        .seed = -1,
        .spell_seconds = 0.03F,
    };
    FlagParser parser = command_parser(command, options, &options->arena);
    TRY(parse_configs(&parser, arguments, error));
    const char *configured_model = options->engine.model;
    const Status status = flags_parse(&parser, arguments, error);
    if (status != STATUS_OK) {
        command_explain(command, arguments, parser.unknown, error);
        return status;
    }
    if (parser.operand && options->engine.model != configured_model)
        return FAIL(error, STATUS_INVALID, "both '%.200s' and --model name a model; give only one",
                    parser.operand);
    if (parser.operand) {
        options->engine.model = parser.operand;
        TRY(flags_expand_path(&options->arena, &options->engine.model, error));
    }
    TRY(check_lost_model(options, &options->served_model_names, "--served-model-name", error));
    TRY(check_lost_model(options, &options->api_keys, "--api-key", error));
    TRY(take_key_variable(&parser, options, error));
    options->engine.no_prefix_caching = !options->enable_prefix_caching;
    options->engine.images.allowed_media_domains = options->allowed_media_domains.items;
    options->engine.images.allowed_media_domain_count = options->allowed_media_domains.count;
    options->chat |= options->images.count > 0;
    translate_values(&options->engine);
    meet_environment(options);
    if (options->service.max_requests == 0)
        options->service.max_requests = MAX(384, 2 * MIN(options->engine.max_num_seqs, 4096));
    return STATUS_OK;
}

void options_free(Options *options) {
    free(options->served_model_names.items);
    free(options->api_keys.items);
    free(options->bench.peers.items);
    free(options->bench.urls.items);
    free(options->stop.items);
    free(options->formats.items);
    free(options->found_tuning);
    free(options->images.items);
    free(options->allowed_media_domains.items);
    arena_free(&options->arena);
}
