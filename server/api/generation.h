// Runs a call's requests on the engine, and merges their events into the one stream from which
// every dialect writes its response.
#pragma once

#include "server/api/completion_request.h"

// `index` is that of a choice. Only `on_event` is needed.
typedef struct {
    void *context;
    // The event's pointers are valid until it returns. False ends the reply at this token.
    bool (*on_event)(void *context, size_t index, const Event *event);
    // As a request leaves the queue, as it moves on, and at its prompt's end, before any token.
    void (*on_progress)(void *context, size_t index, PromptProgress progress);
    void (*heartbeat)(void *context); // sends a dialect's own; with NULL, it is a comment

    int score_copies;       // of a generated token's logprobs that the dialect holds
    bool clamps_max_tokens; // a reply that the context cannot hold is cut short, and not refused
} EventHandlers;

// A stream is begun, and left for the caller to end. Fails if the client leaves or stops reading,
// the queue times out, the server stops, the model breaks down or the reply outgrows the budget.
Status generation_run(Call *call, const CompletionRequest *completion, EventHandlers handlers);

// What it claims for one request.
size_t generation_count_bytes(const Request *request);

// As llama.cpp's member "prompt_progress".
void put_prompt_progress(JsonWriter *out, PromptProgress progress);
