// What chat completions and completions share: most request fields, the envelope around their
// choices, usage, and the shape of errors.
#pragma once

#include "server/api/chat_message.h"
#include "server/api/fields.h"

enum {
    MAX_N = 128,
    MAX_CHOICES = 1024, // prompts times `n`
    MAX_STOP_STRINGS = 64,
    MAX_STRING_BYTES = 1024,  // of a stop string, a bad word or a salt
    MAX_LISTED_TOKENS = 1024, // in stop_token_ids, and in logit_bias
    PART_BYTES = 1 << 20,     // a longer response goes out a few choices at a time
};

typedef struct {
    Tokens tokens;
    Str echo; // put in front of the reply
} Prompt;

// Everything in it lives as long as the call.
typedef struct {
    Request request; // but for its prompt
    const Prompt *prompts;
    size_t prompt_count;
    size_t n; // choices for each prompt
    bool stream, include_usage, continuous_usage, return_progress;
    bool return_token_ids, tokens_as_ids;
    int prompt_logprobs; // alternatives for each of the prompt's tokens; -1 if not asked for
    int prompt_limit;    // truncate_prompt_tokens: 0 is off, and -1 is whatever fits
    bool truncate_right;
    MessageStyle style; // of a chat
} Order;

// Reads the shared fields. Prompts, max_tokens and logprobs are left to the route.
Status openai_read_order(Call *call, Order *order);

// Parts of that: "seed"; and "cache_salt" with "prefix_reuse".
void openai_read_seed(Call *call, Request *request);
void openai_read_reuse(Call *call, Request *request);

// A number of alternatives, within --max-logprobs. -1 in the field is the whole vocabulary.
int openai_read_top_count(Call *call, const char *name, int fallback);

// Once the route has set logprobs.
void openai_read_logprob_tokens(Call *call, Request *request);

// Cuts a prompt down, if the order asks for that. The route must have set max_tokens.
Tokens openai_truncate(const Call *call, const Order *order, Tokens prompt);

typedef struct {
    TokenScore chosen;     // NaN for the first token of a prompt, which has no score
    const TokenScore *top; // in the choice's arena
    int top_count;
} ScoredToken;

// One reply. In a stream, `text` and `tokens` hold only what is new since the last chunk.
typedef struct {
    size_t index;
    const Prompt *prompt;
    Str echo; // goes before `text`, until that is first written; its prompt's choices share it
    Buffer text;
    ChatMessage message; // the rest of a chat's reply
    ScoredToken *tokens; // only if logprobs were asked for
    size_t token_count, token_capacity;
    Arena alternatives;
    bool tokens_as_ids;
    TokenList ids;        // only if they are to be returned
    Buffer prompt_scores; // the items of prompt_logprobs after the first, each behind a comma
    size_t text_offset;   // characters in the tokens already written
    size_t generated;
    Reuse reuse;
    bool opened; // a chunk has been sent
    Finish finish;
    Buffer stop_reason; // as JSON
} Choice;

// How one route spells its responses.
typedef struct {
    const char *id_prefix, *object, *chunk_object;

    // The member of a choice that holds its text, and the value of its "logprobs".
    void (*write_content)(Buffer *out, const Choice *choice, bool streamed);
    void (*write_logprobs)(Buffer *out, const Engine *engine, Choice *choice);

    const char *opening_content; // of a chunk that precedes a choice's first, or NULL
    bool one_prompt;             // so what describes it stands beside the choices, and not in each
} Dialect;

// Appends what logprobs call a token: its text, with U+FFFD for a part of a character, or its id.
void openai_name_token(Buffer *name, const Engine *engine, Token id, bool as_id);

// Appends an item of a chat's logprobs: a token, with its alternatives.
void openai_write_score(Buffer *out, const Engine *engine, TokenScore chosen, const TokenScore *top,
                        int top_count, bool as_ids);

// Appends an item of prompt_logprobs, for an EVENT_PROMPT_TOKEN.
void openai_write_prompt_score(Buffer *out, const Engine *engine, const Event *event,
                               int top_count);

// A prompt counts once, however many choices it has.
size_t openai_count_prompt_tokens(const Order *order);

// Checks the order against the limits, and claims the memory that is known before the model runs.
Status openai_admit(Call *call, const Order *order);

// The memory that an event's logprobs take, as they are held and then written.
size_t openai_count_score_bytes(const Engine *engine, const Event *event);

// Runs the order, and responds.
Status openai_answer(Call *call, const Order *order, const Dialect *dialect);

// As a response, or as the end of a stream that has begun.
void openai_send_error(HttpExchange *http, const Failure *failure);
