// Prometheus metrics, under vLLM's names.
#pragma once

#include <pthread.h>

#include "engine/base/account.h"
#include "engine/engine.h"
#include "server/monitor/prometheus.h"

enum {
    HISTOGRAM_COUNT = 10
};

// vLLM's finished_reason. FINISH_NONE is that of a cancelled request.
extern const char *const finish_names[FINISH_ERROR + 1];

typedef struct {
    const char *label, *field; // in the metrics, and in the log
} WaitName;

extern const WaitName wait_names[WAIT_CAUSES];

// Begin with {.lock = PTHREAD_MUTEX_INITIALIZER}. Any thread may use it.
typedef struct {
    pthread_mutex_t lock;
    _Atomic uint64_t generated_tokens;
    Waits waits;
    uint64_t finishes[FINISH_ERROR + 1]; // FINISH_NONE counts the cancelled
    Histogram histograms[HISTOGRAM_COUNT];
} Metrics;

// How far one of the engine's requests has come. Times are clock_seconds(), or 0 until then.
typedef struct {
    size_t prompt_tokens, generated;
    double arrived, submitted, started, first_token, last_token, ended;

    // Once it has ended.
    size_t cached_tokens;
    Finish finish;
    bool awaits_tools;
    Waits waits;
} Progress;

// Counts a token that was made at `time`, and advances `progress`.
void metrics_record_token(Metrics *metrics, Progress *progress, double time);
void metrics_record_end(Metrics *metrics, const Progress *progress);

// `own` is the page for what vLLM has no name for.
void metrics_write(MetricsPage own, Metrics *metrics, const MemoryBudget *budget,
                   const EngineStats *stats, const EngineInfo *info);
