// llama.cpp's dialect: what its /completion and /infill share, and the shape of its errors.
#pragma once

#include "server/api/openai.h"
#include "server/api/prompt.h"

// Everything in it lives as long as the call.
typedef struct {
    Order order;          // each prompt's echo is the response's "prompt"
    int n_predict;        // -1 fills the context, and 0 only reads the prompt
    int n_indent;         // a line with less indentation ends the reply
    double time_limit_ms; // of a reply, which then ends with its line; 0 is none
    bool ignore_eos, return_progress, timings_per_token;
    const Json *response_fields; // a list of paths, or NULL
} LlamaOrder;

// Reads all but the prompts.
Status llama_read_order(Call *call, LlamaOrder *llama);

// Reads "samplers" and their settings. Those that the engine lacks are refused, unless neutral.
void llama_read_sampling(Call *call, Request *request);

// Appends members of a JSON object, with no comma at either end.
void llama_write_sampling(Buffer *out, const Sampling *sampling);

// Appends the tokens of a string, or of a list of strings and ids, which is in the field `name`.
// Only a string at the start gets special tokens added.
Status llama_read_text(Call *call, const Json *value, const char *name, TextOptions options,
                       TokenList *tokens);

// The tokens of fill-in-the-middle. One that the model lacks is -1.
typedef struct {
    Token prefix, suffix, middle, pad, repo, separator;
} FimTokens;

FimTokens llama_find_fim_tokens(const Engine *engine);

// Runs the order, and responds.
Status llama_answer(Call *call, const LlamaOrder *llama);

// Fails the call if a prompt of `count` tokens leaves no room for a reply.
Status llama_check_context(Call *call, size_t count);

// As a response, or as the end of a stream that has begun.
void llama_send_error(const Call *call);
