// Prometheus's text format. Numbers are spelled as Python's client spells them, since queries match
// on le="1.0".
#pragma once

#include "engine/base/str.h"

enum {
    MAX_BUCKETS = 24
};

// The upper bounds of buckets. The list ends at its first 0.
typedef double Bounds[MAX_BUCKETS + 1];

typedef struct {
    const char *name, *help;
    const double *bounds;
} HistogramKind;

typedef struct {
    uint64_t counts[MAX_BUCKETS + 1]; // not cumulative
    double sum;
} Histogram;

void histogram_observe(Histogram *histogram, const double *bounds, double value);

typedef struct {
    Buffer *out;
    const char *labels; // that every sample has; may be empty
    const char *family; // that each name begins with
} MetricsPage;

// Adds name="value" to a list of labels.
void prometheus_add_label(Buffer *labels, const char *name, const char *value);

// Once for each name, before its samples.
void prometheus_describe(MetricsPage page, const char *name, const char *type, const char *help);

// A sample with one more label, unless `label` is NULL.
void prometheus_sample(MetricsPage page, const char *name, const char *label,
                       const char *label_value, double value);
void prometheus_buckets(MetricsPage page, HistogramKind kind, const Histogram *histogram);

// These describe too.
void prometheus_counter(MetricsPage page, const char *name, const char *help, double value);
void prometheus_gauge(MetricsPage page, const char *name, const char *help, double value);
void prometheus_histogram(MetricsPage page, HistogramKind kind, const Histogram *histogram);
