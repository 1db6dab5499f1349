// Prometheus metrics, under vLLM's names. docs/operations.md lists them.
#pragma once

#include <pthread.h>

#include "engine/base/account.h"
#include "engine/engine.h"

enum {
    MAX_BUCKETS = 24,
    HISTOGRAM_COUNT = 10,
};

typedef struct {
    uint64_t counts[MAX_BUCKETS + 1]; // not cumulative
    double sum;
} Histogram;

// Begin with {.lock = PTHREAD_MUTEX_INITIALIZER}. Any thread may use it.
typedef struct {
    pthread_mutex_t lock;
    uint64_t prompt_tokens, generated_tokens;
    uint64_t finishes[FINISH_ERROR + 1]; // FINISH_NONE counts the cancelled
    Histogram histograms[HISTOGRAM_COUNT];
} Metrics;

// How far one of the engine's requests has come. Times are clock_seconds(), or 0 until then.
typedef struct {
    size_t prompt_tokens, generated;
    double arrived, submitted, started, first_token, last_token;
} Progress;

// Counts an event, and advances `progress`. By EVENT_END, `started` must be set.
void metrics_record(Metrics *metrics, Progress *progress, const Event *event);
void metrics_record_cancel(Metrics *metrics);

// In Prometheus's text format.
void metrics_write(Buffer *out, Metrics *metrics, const MemoryBudget *budget,
                   const EngineStats *stats, const EngineInfo *info, const char *model_name);
