// What the responses to completions and chat completions share: the envelope around their choices,
// and usage.
#pragma once

#include "server/api/completion_request.h"
#include "server/api/logprobs.h"
#include "server/openai/delta_message.h"

// One reply. In a stream, `text` and `tokens` hold only what is new since the last chunk.
typedef struct {
    size_t index;
    const Prompt *prompt;
    Str echo; // goes before `text`, until that is first written; its prompt's choices share it
    Buffer text;
    DeltaMessage message; // the rest of a chat's reply
    ScoredToken *tokens;  // only if logprobs were asked for
    size_t token_count, token_capacity;
    Arena alternatives; // of those tokens
    bool tokens_as_ids;
    TokenList ids;            // only if they are to be returned
    JsonWriter prompt_scores; // the items of prompt_logprobs after the first
    size_t text_offset;       // characters in the tokens already written
    size_t generated;
    Reuse reuse;
    bool opened; // a chunk has been sent
    Finish finish;
    JsonWriter stop_reason; // empty for none
} Choice;

// How one route spells its responses.
typedef struct {
    const char *id_prefix, *object, *chunk_object;
    void (*put_logprobs)(JsonWriter *out, const Engine *engine, Choice *choice);

    // A chat's choice has a message and not a text, and opens with a chunk that has only the role.
    // What describes its one prompt stands beside the choices, and not in each.
    bool is_chat;
    MessageStyle style;
} CompletionFormat;

void openai_end_stream(HttpExchange *http);

// Runs the request, and responds.
Status openai_respond(Call *call, const CompletionRequest *completion,
                      const CompletionFormat *format);
