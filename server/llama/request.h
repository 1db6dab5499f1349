// What llama.cpp's /completion and /infill share.
#pragma once

#include "server/api/completion_request.h"
#include "server/api/prompt.h"

// Everything in it lives as long as the call.
typedef struct {
    CompletionRequest completion; // each prompt's echo is the response's "prompt"
    int n_predict;                // -1 fills the context, and 0 only reads the prompt
    int n_indent;                 // a line with less indentation ends the reply
    double time_limit_ms;         // of a reply, which then ends with its line; 0 is none
    bool ignore_eos, timings_per_token;
    const Json *response_fields; // a list of paths, or NULL
} LlamaRequest;

// Reads all but the prompts.
Status llama_read_request(Call *call, LlamaRequest *llama);

// Reads "samplers" and their settings. Those that the engine lacks are refused, unless neutral.
void llama_read_sampling(Call *call, Request *request);

// As members of the object that is open.
void llama_put_sampling(JsonWriter *out, const Sampling *sampling);

// Appends the tokens of a string, or of a list of strings and ids, which is in the field `name`.
// Only a string at the start gets special tokens added.
Status llama_read_text(Call *call, const Json *value, const char *name, TextOptions options,
                       TokenList *tokens);

// The tokens of fill-in-the-middle. One that the model lacks is -1.
typedef struct {
    Token prefix, suffix, middle, pad, repo, separator;
} FimTokens;

FimTokens llama_find_fim_tokens(const Engine *engine);

// Runs the request, and responds.
Status llama_respond(Call *call, const LlamaRequest *llama);

// Fails the call if a prompt of `count` tokens leaves no room for a reply.
Status llama_check_context(Call *call, size_t count);
