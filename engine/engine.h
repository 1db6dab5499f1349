// All that a front end sees of Tessera: open a model, turn text into tokens, submit requests and
// read their events. Any thread may call any function; a Stream has one reader at a time.
#pragma once

#include "engine/base/json.h"
#include "engine/base/status.h"
#include "engine/base/str.h"
#include "engine/base/tokens.h"

typedef struct Engine Engine;
typedef struct Stream Stream;

// Zero or NULL asks for the default. The strings are the values of the flags of the same names;
// engine_open checks them, and keeps none.
typedef struct {
    const char *model;         // a folder or a Hub id
    const char *revision;      // of a Hub id
    const char *load_format;   // auto, safetensors or dummy
    const char *hf_overrides;  // a JSON object laid over config.json
    const char *chat_template; // a file, or the template itself
    const char *dtype;         // auto, bfloat16 or float32
    const char *isa;           // auto, reference, avx2, avx512 or amx
    const char *prefill_gemm;  // tessera or onednn
    int threads;
    int max_model_len;
    int max_num_seqs;
    int max_num_batched_tokens;
    size_t kv_cache_memory_bytes;
} EngineOptions;

typedef struct {
    float temperature; // 0 is greedy
    int top_k;         // 0 is off
    float top_p, min_p;
    float presence_penalty, frequency_penalty; // count generated tokens
    float repetition_penalty;                  // counts the prompt too
} Sampling;

typedef struct {
    int vocab_size; // valid token ids are below this
    int max_model_len;
    int max_num_seqs;
    bool has_tokenizer; // only dummy weights may lack one: then there are token ids and no text
    Sampling sampling;  // the model's defaults
} EngineInfo;

// Downloads if need be, loads, and starts the step thread. STATUS_REFUSED means that the Hub would
// not give the model.
Status engine_open(const EngineOptions *options, Engine **engine, Error *error);

// Every stream must have been closed.
void engine_close(Engine **engine);

const EngineInfo *engine_info(const Engine *engine);

// Text. These append to their output.

// Spellings of added tokens become those tokens. `add_special_tokens` adds what the tokenizer puts
// around a text, such as a BOS.
Status engine_tokenize(const Engine *engine, Str text, bool add_special_tokens, TokenList *tokens,
                       Error *error);

typedef struct {
    const Json *messages;        // an array, in the form that the template takes
    const Json *tools;           // an array, or NULL
    const Json *template_kwargs; // an object of further variables, or NULL
    bool add_generation_prompt;
} Chat;

// Renders the chat template. Spellings of special tokens inside messages stay text. Needs 1 MiB of
// stack.
Status engine_tokenize_chat(const Engine *engine, const Chat *chat, TokenList *tokens,
                            Error *error);

// Gives valid UTF-8, with U+FFFD for broken characters. Fails on an id outside the vocabulary.
Status engine_detokenize(const Engine *engine, const Token *ids, size_t count,
                         bool skip_special_tokens, Buffer *text, Error *error);

// A token's raw bytes, which may be part of a character. They live as long as the engine.
Str engine_token_bytes(const Engine *engine, Token id);

// Generation

typedef struct {
    Token id;
    float value;
} TokenScore;

enum {
    MAX_TOKENS_FILL_CONTEXT = -1
};

// engine_submit copies all that it needs.
typedef struct {
    const Token *prompt;
    size_t prompt_count;
    int max_tokens; // 0 only reads the prompt
    int min_tokens;
    Sampling sampling;
    bool has_seed;
    uint64_t seed;
    const TokenScore *logit_bias;
    size_t logit_bias_count;

    const Str *stop;
    size_t stop_count;
    const Token *stop_token_ids;
    size_t stop_token_count;
    bool ignore_eos;
    bool include_stop_str_in_output;
    bool skip_special_tokens;

    bool logprobs;        // score each generated token
    bool prompt_logprobs; // score each token of the prompt but the first
    int top_logprobs;     // how many alternatives come with each score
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
    FINISH_ERROR, // the model's output was not finite
} Finish;

// Its pointers are valid until the next call on the stream.
typedef struct {
    EventKind kind;
    Token token;

    // EVENT_TOKEN: the text that this token releases, in whole characters. What may yet turn out to
    // be a stop string is held back, and the last token releases all that is left.
    Str text;

    // The model's own log-probabilities, before penalties, bias and temperature. They are finite.
    float logprob;
    const TokenScore *top; // best first
    int top_count;

    // Set on the last EVENT_TOKEN and on EVENT_END. FINISH_ERROR comes only on EVENT_END.
    Finish finish;
    Str stop_string;  // the one that matched, or empty
    Token stop_token; // the one of stop_token_ids that matched, or -1
} Event;

// Checks every field, and queues the request. STATUS_INVALID comes with a message for the client.
Status engine_submit(Engine *engine, const Request *request, Stream **stream, Error *error);

// Waits for the next event; false if `timeout_ms` pass first. Not to be called after EVENT_END.
bool engine_next_event(Stream *stream, int timeout_ms, Event *event);

// Frees the stream. If its request is still at work, that stops within one step.
void engine_close_stream(Stream **stream);

typedef struct {
    int running, waiting;  // requests
    double kv_cache_usage; // from 0 to 1
} EngineStats;

EngineStats engine_stats(Engine *engine);
