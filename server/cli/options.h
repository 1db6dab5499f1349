// All that the command line can say, and the flags that say it.
#pragma once

#include "engine/engine.h"
#include "server/api/service.h"
#include "server/cli/flags.h"

typedef struct {
    const char *input_len, *concurrency, *request_rate; // lists
    const char *burstiness, *goodput;
    int num_prompts;
    int output_len, repeats, vocab_size, url_sockets;
    float time_limit;
    bool sweep, profile, rehearse, no_rehearse;
    const char *dataset_path, *html;
    Words peers, urls;
} BenchOptions;

typedef struct {
    const char *level, *access_level, *format, *config;
    bool no_stats, shows_bar;
    double stats_seconds;
} LogFlags;

typedef struct {
    bool help, version;
    const char *config;
    Arena arena; // holds the strings that are not argv's
    EngineOptions engine;
    char *found_tuning;
    bool enable_prefix_caching;
    const char *download_dir, *hf_token;
    Words allowed_media_domains;

    // serve
    HttpOptions http;
    ServiceOptions service;
    LogFlags log;
    Words served_model_names, api_keys;
    float shutdown_timeout;
    const char *reasoning_field;
    bool enable_auto_tool_choice; // it always is

    // generate
    const char *prompt;
    bool chat;
    Words images;

    // chat
    bool history;

    // plan
    bool json;

    BenchOptions bench;

    // tune and bench kernels
    const char *tuning_output;
    Words formats;
    float spell_seconds;
    size_t weight_bytes;

    // generate and chat
    const char *system_prompt;
    const char *chat_template_kwargs;
    Sampling sampling; // NaN, or a top_k of TOP_K_UNSET, leaves the model's default
    int max_tokens;    // 0 if not given
    int seed;          // -1 if not given
    Words stop;
    bool ignore_eos;
} Options;

enum {
    TOP_K_UNSET = -2
};

extern const FlagGroup serve_flags, generate_flags, reply_flags, model_flags, general_flags;
extern const FlagGroup chat_flags, bench_flags, rival_flags, sizing_flags;
extern const FlagGroup image_flags, measure_flags, tune_flags, kernel_flags;
extern const FlagGroup access_flags, prefix_flags, placement_flags, plan_flags, ignored_flags,
    refused_flags;

struct Command;

// `arguments` follow the command's name, and end with NULL. Call options_free even if this fails.
Status options_parse(const struct Command *command, char *const *arguments, Options *options,
                     Error *error);
void options_free(Options *options);
