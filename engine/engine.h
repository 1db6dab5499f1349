// All that a front end sees of Tessera: open a model, turn text into tokens, submit requests and
// read their events. Any thread may call any function; a Stream has one reader at a time.
#pragma once

#include "engine/answer.h"
#include "engine/base/json.h"
#include "engine/base/status.h"
#include "engine/base/str.h"
#include "engine/base/tokens.h"
#include "engine/chat.h"
#include "engine/images.h"
#include "engine/inspect.h"
#include "engine/profile.h"
#include "engine/routing.h"
#include "engine/waits.h"

typedef struct Engine Engine;
typedef struct Stream Stream;

enum {
    MAX_DRAFTS = 8, // of one request in a step
};

// Zero or NULL asks for the default. The strings are the values of the flags of the same names;
// engine_open checks them, and keeps none.
typedef struct {
    const char *model;                        // a folder, a GGUF file or a Hub id
    const char *revision;                     // of a Hub id
    const char *load_format;                  // auto, safetensors, gguf or dummy
    const char *hf_overrides;                 // a JSON object laid over config.json
    const char *chat_template;                // a file, or the template itself
    const char *dtype;                        // auto, bfloat16 or float32
    const char *quantization;                 // int8, int4, or vLLM's name of a stored format
    const char *dense_quantization;           // int8 or int4
    const char *kv_cache_dtype;               // auto, bfloat16, int8 or fp8
    const char *isa;                          // auto, reference, avx2, avx512 or amx
    const char *prefill_gemm;                 // tessera or onednn
    const char *generation_config;            // auto, vllm or a folder
    const char *override_generation_config;   // a JSON object laid over that
    const char *scheduling_policy;            // fcfs or priority
    const char *reasoning_parser;             // qwen3 or none
    const char *reasoning_config;             // a JSON object
    const char *structured_outputs_config;    // a JSON object
    const char *tool_call_parser;             // qwen3_coder, hermes or granite
    const char *default_chat_template_kwargs; // a JSON object
    const char *speculative_config;           // a JSON object
    const char *offload;                      // a list of head, dense and vision
    const char *placement;                    // auto, slice, expert, layer or replica
    const char *topology;                     // an hwloc XML file or synthetic description
    const char *numa_nodes;                   // a list like 0-2,5
    const char *tuning;                       // a tuning profile, or none
    bool tuning_is_optional;                  // one that cannot be read is then only a warning
    bool huge_pages, no_huge_pages;
    int threads;
    int tensor_parallel_size, data_parallel_size;
    int max_model_len;
    int max_num_seqs;
    int max_num_batched_tokens;
    int long_prefill_token_threshold;
    float max_token_gap; // in seconds
    size_t kv_cache_memory_bytes;
    size_t request_memory_bytes;
    size_t store_bytes; // that a front end keeps beside them: 0 is none, and SIZE_MAX the default
    float gpu_memory_utilization; // the share of RAM
    float expert_imbalance;       // of dummy weights: the busiest expert's tokens over the mean

    bool no_prefix_caching;
    size_t prefix_cache_memory_bytes;
    const char *prefix_cache_dir;
    size_t prefix_cache_disk_bytes;
    const char *prefix_reuse; // exact or approximate
    int prefix_reuse_seam;

    ImageOptions images;

    // Called now and then by engine_open, on its own thread, with the share of the weights that is
    // loaded.
    void (*on_progress)(void *context, double share);
    void *progress_context;
} EngineOptions;

typedef enum {
    SAMPLER_NONE,
    SAMPLER_TEMPERATURE,
    SAMPLER_TOP_K, // with a top_k above 0
    SAMPLER_TOP_P,
    SAMPLER_MIN_P,
    SAMPLER_INFILL, // needs a tokenizer, a free answer and a small top_k before it; no cut follows
    SAMPLER_KINDS,
} SamplerKind;

typedef struct {
    float temperature; // 0 is greedy
    int top_k;         // 0 is off
    float top_p, min_p;
    float presence_penalty, frequency_penalty; // count generated tokens
    float repetition_penalty;                  // counts the prompt too

    // As in llama.cpp. With these zeroed, sampling is as in vLLM.
    int penalty_window;               // all penalties count just the last tokens, the prompt's too
    SamplerKind chain[SAMPLER_KINDS]; // only these apply, in this order, up to a SAMPLER_NONE
} Sampling;

typedef struct {
    int vocab_size;  // valid token ids are below this
    int token_count; // and those that are ever generated, below this
    int max_model_len;
    int max_new_tokens;        // caps every reply
    int max_num_seqs;          // in all replicas together
    size_t request_bytes;      // the limit for a MemoryBudget, which the caches leave room for
    size_t store_bytes;        // and for stored responses
    bool has_tokenizer;        // dummy weights and GGUF files may lack one: then there is no text
    bool splits_reasoning;     // the model thinks, and the reasoning parser is not "none"
    bool prefers_compact_json; // what a form's is_compact is unless its client chooses
    int most_drafts;           // 0 without speculation
    bool caches_prefixes;
    bool takes_images;
    bool approximates; // what a request's may_approximate is unless its client chooses
    Sampling sampling; // the model's defaults
    const Token *eos;  // the tokens that end a reply
    int eos_count;
    Str placement; // a JSON object: the strategy, the kernels, and what each node holds
} EngineInfo;

// Downloads if need be, loads, and starts the step thread. STATUS_REFUSED means that the Hub would
// not give the model.
Status engine_open(const EngineOptions *options, Engine **engine, Error *error);

// Appends a report of the model's memory and placement. It needs only the model's config.json.
Status engine_plan(const EngineOptions *options, bool as_json, Buffer *out, Error *error);

// Every stream must have been closed.
void engine_close(Engine **engine);

const EngineInfo *engine_info(const Engine *engine);

// NULL while the engine can work. After a failure of its GPU, every request ends with FINISH_ERROR.
const char *engine_failure(const Engine *engine);

// Why a reply has ended with FINISH_ERROR.
const char *engine_explain_error(const Engine *engine);

// Moves the calling thread off the CPUs that compute, if there are others.
void engine_step_aside(const Engine *engine);

// Text. These append to their output.

// Spellings of added tokens become those tokens. `add_special_tokens` adds what the tokenizer puts
// around a text, such as a BOS.
Status engine_tokenize(const Engine *engine, Str text, bool add_special_tokens, TokenList *tokens,
                       Error *error);

// The same, but spellings of special tokens and of tags such as <think> stay text.
Status engine_tokenize_plain(const Engine *engine, Str text, bool add_special_tokens,
                             TokenList *tokens, Error *error);

// The added token with this spelling, or -1.
Token engine_find_token(const Engine *engine, Str spelling);

// Renders the chat template. Spellings of special tokens inside messages stay text, and so do tags
// such as <think>, but for the assistant's and those of a client that formats tools itself. Needs
// 1 MiB of stack.
Status engine_tokenize_chat(const Engine *engine, const Chat *chat, TokenList *tokens,
                            Error *error);

// Fetches, decodes and resizes an image, which may take seconds, and appends it to a prompt's.
// STATUS_BUSY is worth another try.
Status engine_add_image(Engine *engine, const ImageSource *source, ImageList *images, Error *error);

// Gives valid UTF-8, with U+FFFD for broken characters. Fails on an id outside the vocabulary.
Status engine_detokenize(const Engine *engine, const Token *ids, size_t count,
                         bool skip_special_tokens, Buffer *text, Error *error);

// A token's raw bytes, which may be part of a character. They live as long as the engine.
Str engine_token_bytes(const Engine *engine, Token id);

// A JSON object: tokenizer_config.json, with the chat template in use. It lives as long as the
// engine.
Str engine_tokenizer_info(const Engine *engine);

// Generation

typedef struct {
    Token id;
    float value;
} TokenScore;

enum {
    MAX_TOKENS_FILL_CONTEXT = -1
};

// Ends a reply whose last tokens are one pattern, `min_count` times over. Zeroed, it is off.
typedef struct {
    int min_pattern_size, max_pattern_size; // in tokens
    int min_count;
} RepetitionLimit;

// engine_submit copies all that it needs, but for the chat's tools.
typedef struct {
    const Token *prompt;
    size_t prompt_count;
    const ImageList *images; // those of the Chat that gave the prompt, or NULL
    int max_tokens;          // 0 only reads the prompt
    int min_tokens;
    Sampling sampling;
    bool has_seed;
    uint64_t seed;
    const TokenScore *logit_bias;
    size_t logit_bias_count;
    const Token *allowed_token_ids; // if there are any, the reply has no others
    size_t allowed_token_count;
    const Str *bad_words;
    size_t bad_word_count;
    int64_t priority; // lower goes first, under the scheduling policy "priority"

    Str cache_salt;       // requests share the prefix cache only with those that have the same
    bool may_approximate; // reuse what follows an edit too
    bool skip_reading_prefix_cache;

    const Str *stop;
    size_t stop_count;
    const Token *stop_token_ids;
    size_t stop_token_count;
    RepetitionLimit repetition;
    bool ignore_eos;
    bool include_stop_str_in_output;
    bool skip_special_tokens;
    const ChatRules *chat; // NULL if the reply is plain text
    AnswerForm form;       // of what follows any reasoning; unless it is free, ignore_eos is off

    bool logprobs;                  // score each generated token
    bool prompt_logprobs;           // score each token of the prompt but the first
    int top_logprobs;               // how many alternatives come with each score
    const Token *logprob_token_ids; // if there are any, a generated token's alternatives
    size_t logprob_token_count;
} Request;

typedef enum {
    EVENT_PROMPT_TOKEN, // only with prompt_logprobs, and before any EVENT_TOKEN
    EVENT_TOKEN,        // one for each generated token, the one that stops the reply included
    EVENT_END,          // the last event, and the only one if max_tokens is 0 and nothing is scored
} EventKind;

typedef enum {
    FINISH_NONE,
    FINISH_STOP,
    FINISH_LENGTH,
    FINISH_REPETITION,
    FINISH_ERROR, // see engine_explain_error, unless the event `is_stuck`
} Finish;

// Tokens of a prompt that came from the prefix cache, and so were not computed.
typedef struct {
    int exact, approximate;
} Reuse;

// Its pointers are valid until the next call on the stream.
typedef struct {
    EventKind kind;
    Token token;
    double time; // clock_seconds() when it was made, however late it is read
    Reuse reuse;
    size_t backlog_bytes; // that hold the stream's unread events; they grow behind a slow reader

    // EVENT_TOKEN: the text that this token releases, in whole characters. What may yet turn out to
    // be a stop string is held back, and the last token releases all that is left.
    Str text;

    // With ChatRules: all that the token releases, in order. `text` is then only the content, and
    // only that can match a stop string.
    const Piece *pieces;
    size_t piece_count;
    bool is_reasoning;    // the reasoning has begun, and is not known to be over
    int reasoning_tokens; // that are now known to be such: this one, or some that were in doubt
    bool is_forced_close; // the token is a </think> that the server has written
    bool awaits_tools;    // the reply stops here, having made calls that are all whole

    // The model's own log-probabilities, before penalties, bias and temperature. They are finite.
    float logprob;
    const TokenScore *top; // best first, or as the request has listed them
    int top_count;
    int rank; // EVENT_PROMPT_TOKEN: the token's, from 1

    // Set on the last EVENT_TOKEN and on EVENT_END. FINISH_ERROR comes only on EVENT_END.
    Finish finish;
    Str stop_string;  // the one that matched, or empty
    Token stop_token; // the one of stop_token_ids that matched, or -1
    bool is_stuck;    // no token can keep the answer in its form
} Event;

// Checks every field, and queues the request. STATUS_INVALID comes with a message for the client.
Status engine_submit(Engine *engine, const Request *request, Stream **stream, Error *error);

// Waits for the next event; false if `timeout_ms` pass first. Not to be called after EVENT_END.
// A request whose events pile up is stopped until they have all been read, and gives way to others.
bool engine_next_event(Stream *stream, int timeout_ms, Event *event);

// clock_seconds() when the request first left the queue, or 0 if it has not.
double engine_start_time(Stream *stream);

// How far a request has come through its prompt. The words are llama.cpp's.
typedef struct {
    int total;      // tokens
    int cached;     // of them, those that the prefix cache has spared it
    int processed;  // the cached ones too; it never falls, and is `total` by the first EVENT_TOKEN
    double seconds; // from when it left the queue until it got that far
} PromptProgress;

// All but `total` are 0 while the request is in the queue.
PromptProgress engine_progress(Stream *stream);

// Ends the reply at the last token that was read, for FINISH_LENGTH, unless that has ended it.
void engine_cut_reply(Stream *stream);

// What has held the request up so far.
Waits engine_waits(Stream *stream);

// Frees the stream. If its request is still at work, that stops within about a layer.
void engine_close_stream(Stream **stream);

enum {
    STEP_SIZE_CLASSES = 16
};

typedef struct {
    uint64_t prompt_tokens;                    // that were looked up
    uint64_t exact_tokens, approximate_tokens; // see Reuse
    uint64_t disk_tokens;                      // read from the disk tier
    size_t bytes, capacity;                    // in memory, beyond what running requests use
    int snapshots;
    size_t disk_bytes, disk_capacity;
    int unsaved; // snapshots on their way to the disk
    uint64_t disk_failures;
} PrefixStats;

typedef struct {
    uint64_t drafts;               // times that a request's step had any
    uint64_t tokens;               // that were checked
    uint64_t accepted[MAX_DRAFTS]; // by their place among a step's
} DraftStats;

// Every member is a sum over the replicas. Counts of events run from the start.
typedef struct {
    int running, waiting; // requests
    int stalled;          // those of them that wait only for their readers
    uint64_t preemptions;
    size_t kv_pages, kv_pages_used;
    size_t kv_tokens;                  // that the pages hold
    uint64_t steps[STEP_SIZE_CLASSES]; // [i]: those of more than 2^(i-1) tokens, and up to 2^i
    uint64_t step_tokens;
    uint64_t prompt_tokens_computed; // counted as they are read; cached ones are not
    uint64_t prompt_tokens_pending;  // still to be read, for running and waiting requests
    double step_seconds;             // spent in steps
    double serial_seconds;           // spent between steps, but not waiting for work
    PrefixStats prefix;
    DraftStats drafts;
    ImageStats images;
} EngineStats;

EngineStats engine_stats(Engine *engine);

// The share of the pages of weights, activations, KV and state that are on their planned node, or
// NaN if that is unknown. Now and then it takes long.
double engine_numa_local_ratio(Engine *engine);

// A request that holds a slot. Nothing here tells its text.
typedef struct {
    uint64_t id; // no other request has had it
    PromptProgress progress;
    int generated, max_tokens;
    Sampling sampling;
} RunningRequest;

// `requests` has room for max_num_seqs. Returns how many there are.
int engine_list_running(Engine *engine, RunningRequest *requests);

// Empties the prefix cache, in memory and on disk, and the cache of images. Requests in progress
// keep what they use, and add it again. False if a file could not be deleted.
bool engine_reset_caches(Engine *engine);

// The steps that have ended since the last call. No step is timed before the first call.
void engine_take_profile(Engine *engine, EngineProfile *profile);

// Adds the routing since the last call to `sum`. The first call starts the counting, unless the
// model has no experts.
void engine_take_routing(Engine *engine, EngineRouting *sum);
