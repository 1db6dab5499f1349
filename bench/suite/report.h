// All that a benchmark has measured, and the figures that follow from it. NaN stands for a figure
// that is not known.
#pragma once

#include "bench/load/trial.h"
#include "bench/machine/rehearsal.h"

typedef enum {
    STAGE_PREFILL,
    STAGE_DECODE,
    STAGE_COUNT,
} Stage;

static inline const char *stage_name(Stage stage) {
    return stage == STAGE_PREFILL ? "prefill" : "decode";
}

typedef struct {
    Series read[READ_PATTERNS], peak[ARITHMETIC_COUNT]; // see MachineLimits
} LimitSeries;

// One engine under one load.
typedef struct {
    Load load;
    int repeats;                   // that were finished
    Series rates[STAGE_COUNT];     // tokens a second, of each repeat
    Series latencies[STAGE_COUNT]; // seconds to each first token, and between later ones
    Series request_rates;          // that were served, of each repeat of a load with a rate
    int64_t cached_tokens;
    double head_start; // see trial_head_start
    bool cannot_run;   // which a note explains

    // Only for the engine in this process.
    LimitSeries limits;
    double decode_bytes;                         // for each token
    double prefill_operations[ARITHMETIC_COUNT]; // for each prompt
    EngineRouting routing;                       // empty for a dense model
    EngineProfile *profile;                      // NULL without --profile

    Projection *projections[STAGE_COUNT]; // of a rehearsal: one prompt, and one step; or NULL
} Result;

// One engine: Tessera with some placement, a peer or a server. Its texts are fit for a terminal.
typedef struct {
    char *name;
    char *source;      // the command, the URL, or the flags that a sweep changed
    EngineFacts facts; // of an engine in another process, only `sockets` may be known
    bool is_url;
    double load_seconds, peak_bytes;
    LimitSeries limits; // of all its loads
    Result *results;    // of the benchmark's loads, and then of the search's
    int result_count;
    int most_streams, longest_context; // as its search had them; see Prober
    char **notes;
    int note_count;
    char *failure; // or NULL
} Subject;

enum {
    MAX_SUBJECTS = 32
};

// A zeroed Benchmark may be freed.
typedef struct {
    char *model;   // NULL if only servers are measured
    char *dataset; // NULL if the prompts are random
    bool is_projected;
    char *topology;    // that is rehearsed; NULL for this machine
    char *assumptions; // of the projections
    int seed, repeats;
    Load *loads; // by concurrency, then by length, and then by rate
    int load_count;
    double token_bound;             // of the headline, in seconds
    bool searches;                  // for the most streams that keep it
    Subject subjects[MAX_SUBJECTS]; // the others are compared with the first
    int subject_count;
    double seconds;
} Benchmark;

void benchmark_free(Benchmark *benchmark);

static inline Load largest_load(const Benchmark *benchmark) {
    return benchmark->loads[benchmark->load_count - 1];
}

// As mem_format, but control characters and broken UTF-8 are replaced.
char *format_printable(const char *format, ...) PRINTF_LIKE(1, 2);

// Takes the two texts.
Subject *benchmark_add(Benchmark *benchmark, char *name, char *source);

// Says each thing once.
void subject_note(Subject *subject, const char *format, ...) PRINTF_LIKE(2, 3);

// For a note on what was left out: a signal, or the time limit.
const char *cause_of_haste(void);

// Returns its index. Pointers to the subject's other results go stale.
int subject_add_result(Subject *subject, Load load);

// Marks a load as one that cannot run, and notes why.
void result_refuse(Subject *subject, Result *result, const Error *cause);

// The mean time of a stream's token while all decode, which vLLM calls TPOT.
double result_token_seconds(const Result *result);

void limits_add(LimitSeries *series, const MachineLimits *limits);

// The median of the best pattern, in bytes a second.
double limits_bandwidth(const LimitSeries *series);

static inline const char *arithmetic_name(Arithmetic kind) {
    return kind == ARITHMETIC_FP32 ? "fp32" : kind == ARITHMETIC_BF16 ? "bf16" : "int8";
}

// Prefill's share of peak arithmetic, or decode's of the read bandwidth.
double result_share(const Result *result, Stage stage);

// The first subject's median rate over this one's. NaN for the first itself, and in a search.
double benchmark_ratio(const Benchmark *benchmark, const Subject *subject, int load, Stage stage);

// A rate divided among sockets or nodes, of which 0 means an unknown number.
double rate_for_each(double rate, int count);

// Seconds of a step that a thread spends on a phase, as the mean over one node's threads, or over
// all if `node` is NULL. PHASE_COUNT sums the phases.
PhaseTime profile_mean(const StepProfile *profile, const NodeProfile *node, Phase phase);

static inline const Routing *result_routing(const Result *result, Stage stage) {
    return stage == STAGE_PREFILL ? &result->routing.prefill : &result->routing.decode;
}

// The busiest expert's tokens over the mean of its layer.
double layer_imbalance(const Routing *routing, int layer);

// Means over the layers: of that, and of how many experts have any token in a step.
double routing_imbalance(const Routing *routing);
double routing_experts_a_step(const Routing *routing);

// All the phases, and the time between steps, as if they were one phase.
PhaseProjection projection_whole(const Projection *projection);

static inline double path_idle_share(const PhaseProjection *path) {
    return 1 - path->mean.seconds / path->seconds;
}

// The busiest thread's work over the mean.
static inline double path_imbalance(const PhaseProjection *path) {
    return path->most.seconds / path->mean.seconds;
}

static inline const StepProfile *result_profile(const Result *result, Stage stage) {
    return stage == STAGE_PREFILL ? &result->profile->prefill : &result->profile->decode;
}
