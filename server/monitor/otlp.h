// The messages of OTLP, the OpenTelemetry protocol, and W3C Trace Context.
#pragma once

#include "engine/base/str.h"

// Each appends to a list of attributes.
typedef struct {
    int field; // that holds them in their message
    Buffer encoded;
} Attributes;

#define SPAN_ATTRIBUTES ((Attributes){.field = 9})
#define RESOURCE_ATTRIBUTES ((Attributes){.field = 1})

void attribute_text(Attributes *attributes, const char *key, const char *text);
void attribute_integer(Attributes *attributes, const char *key, int64_t integer);
void attribute_double(Attributes *attributes, const char *key, double number);

typedef struct {
    uint8_t trace_id[16], parent_id[8];
    bool has_parent;
    bool is_sampled;   // by the parent
    const char *state; // borrowed; may be empty
} TraceContext;

// From the headers of those names. Without a valid `traceparent`, a new trace begins.
TraceContext trace_context_read(const char *traceparent, const char *tracestate);

// Of the kind SERVER.
typedef struct {
    const char *name;
    TraceContext context;
    double start, end; // clock_seconds()
    Attributes attributes;
    const char *error; // or NULL
} TraceSpan;

// Appends to a list of spans. The span gets a random id.
void otlp_append_span(Buffer *spans, const TraceSpan *span);

// Appends an ExportTraceServiceRequest.
void otlp_append_request(Buffer *out, const Attributes *resource, Str spans);
