// Runs a call's requests on the engine, and merges their events. Every dialect reads from this.
#pragma once

#include "server/api/request_state.h"

typedef struct {
    Stream *stream; // NULL once it has ended
    RequestState state;
    int processed;        // of its prompt, as `on_progress` was last told; -1 before that
    size_t bytes;         // claimed for the stream, until it ends
    size_t backlog_bytes; // those of them that are for its unread events
} EngineRequest;

// Begin with {.call = call}. End with generation_close, whatever has failed.
typedef struct {
    Call *call;
    void (*heartbeat)(void *context); // sends a dialect's own; with NULL, it is a comment
    // Told from generation_next how far a request has come through its prompt: as it leaves the
    // queue, as it moves on, and at the prompt's end, before its first token. May be NULL.
    void (*on_progress)(void *context, size_t index, PromptProgress progress);
    void *context;
    EngineRequest *runs; // in the order submitted
    size_t count, capacity;
    size_t oldest; // the first stream that has not ended
    size_t turn;   // the stream to try next
} Generation;

// What generation_submit claims for a request.
size_t generation_count_bytes(const Request *request);

Status generation_submit(Generation *generation, const Request *request);

static inline bool generation_is_over(const Generation *generation) {
    return generation->oldest == generation->count;
}

// Waits for an event of any request, and says which. Its pointers are valid until the next call.
// Fails if the client leaves or stops reading, the queue times out, the server stops, the model
// breaks down or the reply outgrows the budget.
Status generation_next(Generation *generation, size_t *index, Event *event);

// As llama.cpp's member "prompt_progress".
void put_prompt_progress(JsonWriter *out, PromptProgress progress);

// Cancels what is still running.
void generation_close(Generation *generation);
