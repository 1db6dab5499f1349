// One reply in llama.cpp's dialect: it gathers a request's events, and is written as JSON.
#pragma once

#include "server/llama/request.h"

// Begin with its first three members. In a stream, `text`, `ids` and `scores` hold only what is new
// since the last chunk.
typedef struct {
    const LlamaRequest *llama;
    const Prompt *prompt;
    size_t index;

    Buffer text;
    TokenList ids;
    JsonWriter scores; // the items of completion_probabilities
    PromptProgress progress;
    int generated;
    double first_time, last_time; // of its tokens

    bool has_new_line;
    bool is_indenting; // the last line follows a newline, and has only blanks so far
    int indent;

    const char *stop_type; // NULL until it is over
    Buffer stopping_word;
    bool truncated; // the context is full
} LlamaReply;

// Takes an EVENT_TOKEN. The reply may end where the engine would go on.
void llama_reply_add(LlamaReply *reply, const Engine *engine, const Event *event);

// Puts a chunk of a stream, and empties the reply. Without a token, it tells the progress.
void llama_reply_put_news(JsonWriter *out, LlamaReply *reply);

// Puts the last chunk of a stream, or the whole result.
void llama_reply_put_result(JsonWriter *out, const LlamaReply *reply, const Call *call);

void llama_reply_free(LlamaReply *reply);
