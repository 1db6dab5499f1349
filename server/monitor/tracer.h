// Samples spans, queues them, and sends them in batches from a thread of its own. Adding one never
// waits for the collector: when the queue is full, the span is dropped.
#pragma once

#include "engine/engine.h"
#include "server/monitor/otlp.h"
#include "server/monitor/prometheus.h"

typedef struct Tracer Tracer;

// Reads the OTEL_* variables. `*tracer` stays NULL if they turn tracing off.
Status tracer_open(const char *endpoint, Tracer **tracer, Error *error);

// Its thread keeps off the engine's CPUs.
Status tracer_start(Tracer *tracer, const Engine *engine, Error *error);

// Spends a second or two at most on the spans that are left. Takes NULL too.
void tracer_close(Tracer **tracer);

bool tracer_samples(const Tracer *tracer, const TraceContext *context);
void tracer_add(Tracer *tracer, const TraceSpan *span);

void tracer_write_metrics(Tracer *tracer, MetricsPage page);
