// One run of one load: some requests that are sent together, and the times at which their tokens
// come. Every engine gets the same requests, and its figures are worked out in the same way.
#pragma once

#include "engine/engine.h"
#include "server/bench/series.h"

typedef struct {
    int input_len, output_len, concurrency;
} Load;

// Qwen's recommended top_k. Without one, llama.cpp and its forks spend milliseconds on each token.
#define TRIAL_SAMPLING                                                                             \
    ((Sampling){.temperature = 1, .top_k = 20, .top_p = 1, .repetition_penalty = 1})

typedef struct {
    double time;
    double tokens; // so far; a server may send several at once
} Arrival;

typedef struct {
    Token *prompt; // [input_len]
    int seed;
    Arrival *arrivals;
    size_t arrival_count, arrival_capacity;
    int prompt_tokens, cached_tokens; // as the engine reports them; -1 if it does not
} Timeline;

typedef struct {
    Load load;
    Timeline *timelines; // [concurrency]
    const char *label;   // for the progress line
    double start, deadline, last_shown;
    bool is_cut; // by the deadline or a signal, so that it has no figures
} Trial;

// The prompts depend only on the load, `seed`, `repeat` and `vocab_size`.
Trial trial_create(Load load, int seed, int repeat, int vocab_size);
void trial_free(Trial *trial);

void timeline_add(Timeline *timeline, Arrival arrival);
double timeline_tokens(const Timeline *timeline);

// To be called several times a second. It shows the progress, and says whether to keep waiting.
bool trial_goes_on(Trial *trial);

// The rest need a token in every timeline.

// When the last request got its first token.
double trial_prefill_end(const Trial *trial);

// Prompt tokens that were computed, over the time until trial_prefill_end.
double trial_prefill_rate(const Trial *trial);

// Tokens a second of all the requests, from trial_prefill_end until the first of them ends. Adds
// the times between their tokens to `gaps`. NaN if they never all decoded together.
double trial_decode_rate(const Trial *trial, Series *gaps);
