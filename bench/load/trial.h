// One run of one load: some requests that are sent together or at a rate, and the times at which
// their tokens come. Every engine gets the same requests, and has its figures worked out alike.
#pragma once

#include "bench/load/series.h"
#include "engine/engine.h"

typedef struct {
    int input_len, output_len;
    int concurrency; // how many requests there are
    // Requests a second, or 0 for a load of streams that are sent together. See arrivals.h.
    double request_rate, burstiness;
} Load;

enum {
    MAX_CONCURRENCY = 512,
    RATE_STREAMS = 32, // that an engine runs at once under a rate: the server's default
};

// How many requests an engine should be ready to run at once.
static inline int load_streams(Load load) {
    return load.request_rate > 0 && load.concurrency > RATE_STREAMS ? RATE_STREAMS
                                                                    : load.concurrency;
}

// For the end of a load's name: " at 0.5/s", or nothing.
typedef struct {
    char text[32];
} RateWords;

RateWords rate_words(Load load);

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
    double due;                       // when it is sent, in seconds from the trial's start
} Timeline;

typedef struct {
    Load load;
    Timeline *timelines; // [concurrency]
    const char *label;   // for the progress line
    double start, deadline, last_shown;
    bool is_cut; // by the deadline or a signal, so that it has no figures
} Trial;

// The prompts and their times depend only on the load, `seed`, `repeat` and `vocab_size`.
Trial trial_create(Load load, int seed, int repeat, int vocab_size);
void trial_free(Trial *trial);

void timeline_add(Timeline *timeline, Arrival arrival);
double timeline_tokens(const Timeline *timeline);

// To be called several times a second. It shows the progress, and says whether to keep waiting.
bool trial_goes_on(Trial *trial);

// Seconds until a request is due, which are negative once it is. Infinite past the last.
double trial_until_due(const Trial *trial, int request);

// How long to wait for tokens, before that request or trial_goes_on needs attention.
int trial_wait_ms(const Trial *trial, int request);

// The rest need a token in every timeline.

// When the last request got its first token.
double trial_prefill_end(const Trial *trial);

// How many tokens the first request wrote for each later prompt that was read, until any ended.
double trial_head_start(const Trial *trial);

// From its start until the last token.
double trial_seconds(const Trial *trial);

// Prompt tokens that were computed, over the time until trial_prefill_end. Under a rate, it is
// over the whole trial.
double trial_prefill_rate(const Trial *trial);

// Tokens a second of all the requests, from trial_prefill_end until the first of them ends. Adds
// the times between their tokens to `gaps`. NaN if they never all decoded together. Under a rate,
// it is of all their tokens over the whole trial, and every gap is added.
double trial_decode_rate(const Trial *trial, Series *gaps);
