// Counts and times HTTP requests, under the names that vLLM's FastAPI instrumentator gives them.
#pragma once

#include <pthread.h>

#include "server/monitor/prometheus.h"

enum {
    HTTP_CODES = 600
};

// Begin with {.lock = PTHREAD_MUTEX_INITIALIZER}. Any thread may use it.
typedef struct {
    pthread_mutex_t lock;
    struct HttpSeries *series; // one for each handler and method that has been seen
    size_t count, capacity;
    Histogram durations;
    uint64_t codes[HTTP_CODES];
} HttpMetrics;

// `handler` is a route's path, which outlives `metrics`, or NULL. So no client can add a label.
void http_metrics_record(HttpMetrics *metrics, const char *handler, const char *method, int code,
                         double seconds);

// `own` is the page for what vLLM has no name for.
void http_metrics_write(HttpMetrics *metrics, MetricsPage own);

void http_metrics_free(HttpMetrics *metrics);
