// All that the command line can say, and the flags that say it.
#pragma once

#include "bench/suite/suite.h"
#include "engine/engine.h"
#include "engine/flags/engine_flags.h"
#include "server/api/service.h"
#include "server/cli/parser.h"

enum {
    MAX_LIST = 16,
    TOP_K_UNSET = -2,
    DAY = 86400, // seconds
};

// Macros, since the help text quotes them.
#define LEAST_QUEUE 384
#define PLAIN_MAX_TOKENS 256 // plain text, unlike a chat message, seldom ends by itself

// Ascending, and with no number twice.
typedef struct {
    double values[MAX_LIST];
    int count;
} SortedNumbers;

typedef struct {
    SortedNumbers input_len, concurrency, request_rate;
    double burstiness, tpot_ms;
    int num_prompts;
    bool has_concurrency, has_burstiness, has_goodput, has_num_prompts; // the user gave them
    int output_len, repeats;
    bool rehearse, no_rehearse;
    const char *html;
    Suite suite; // without what other commands take too
} BenchOptions;

typedef struct {
    LogLevel level;
    LogFormat format;
    const Json *config;
    bool no_stats, shows_bar;
    double stats_seconds;
} LogFlags;

typedef struct {
    EngineOptions engine; // first, for the rows of engine/flags
    bool help, version;
    const char *config;
    Arena arena; // holds the strings that are not argv's
    char *found_tuning;
    const char *download_dir, *hf_token;
    bool json;
    int seed;
    bool has_seed;

    // serve
    HttpOptions http;
    ServiceOptions service;
    LogFlags log;
    Words served_model_names, api_keys;
    float shutdown_timeout;
    unsigned reasoning_fields;    // a set of ReasoningField
    bool enable_auto_tool_choice; // it always is

    // generate
    const char *prompt;
    bool chat;
    Words images;

    // chat
    bool history;

    // generate and chat
    const char *system_prompt;
    const Json *chat_template_kwargs;
    Sampling sampling; // NaN, or a top_k of TOP_K_UNSET, leaves the model's default
    int max_tokens;    // 0 if not given
    Words stop;
    bool ignore_eos;

    BenchOptions bench;

    // tune and bench kernels
    const char *tuning_output;
    Words formats;
    float spell_seconds;
    size_t weight_bytes;
} Options;

_Static_assert(offsetof(Options, engine) == 0, "the engine's rows set an Options");

#define FLAG(...) FLAG_OF(Options, __VA_ARGS__)
#define GIVEN(member) .given = offsetof(Options, member)

extern const FlagGroup general_flags, hub_flags, report_flags, doctor_flags;
extern const FlagGroup serve_flags, access_flags, log_flags, ignored_flags, refused_flags;
extern const FlagGroup generate_flags, chat_flags, reply_flags;
extern const FlagGroup bench_flags, rival_flags, measure_flags, tune_flags, kernel_flags;

struct Command;

// `arguments` follow the command's name, and end with NULL. Call options_free even if this fails.
Status options_parse(const struct Command *command, char *const *arguments, Options *options,
                     Error *error);
void options_free(Options *options);
