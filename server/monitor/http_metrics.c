#include "server/monitor/http_metrics.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "engine/base/sizes.h"

typedef struct HttpSeries {
    const char *handler, *method;
    uint64_t classes[HTTP_CODES / 100];
    Histogram durations;
} HttpSeries;

static const HistogramKind coarse = {"request_duration_seconds", "Until the response's end.",
                                     (const Bounds){0.1, 0.5, 1}};
static const HistogramKind fine = {
    "request_duration_highr_seconds", "The same, with more buckets and no labels.",
    (const Bounds){0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1,  1.5, 2,
                   2.5,  3,     3.5,  4,     4.5, 5,    7.5, 10,   30, 60}};

static const char *known_method(const char *method) {
    static const char *const methods[] = {"GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"};
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        if (strcmp(method, methods[i]) == 0)
            return methods[i];
    return "other";
}

static HttpSeries *find_series(HttpMetrics *metrics, const char *handler, const char *method) {
    for (size_t i = 0; i < metrics->count; i++)
        if (strcmp(metrics->series[i].handler, handler) == 0 &&
            strcmp(metrics->series[i].method, method) == 0)
            return &metrics->series[i];
    ARRAY_PUSH(metrics->series, metrics->count, metrics->capacity,
               (HttpSeries){.handler = handler, .method = method});
    return &metrics->series[metrics->count - 1];
}

void http_metrics_record(HttpMetrics *metrics, const char *handler, const char *method, int code,
                         double seconds) {
    assert(code >= 100 && code < HTTP_CODES);
    pthread_mutex_lock(&metrics->lock);
    HttpSeries *series = find_series(metrics, handler ? handler : "none", known_method(method));
    series->classes[code / 100]++;
    metrics->codes[code]++;
    histogram_observe(&series->durations, coarse.bounds, seconds);
    histogram_observe(&metrics->durations, fine.bounds, seconds);
    pthread_mutex_unlock(&metrics->lock);
}

static void write_counts(MetricsPage page, const HttpSeries *series) {
    for (size_t i = 0; i < COUNT_OF(series->classes); i++)
        if (series->classes[i] > 0)
            prometheus_sample(page, "requests_total", "status",
                              (char[]){(char)('0' + i), 'x', 'x', 0}, (double)series->classes[i]);
}

static void write_durations(MetricsPage page, const HttpSeries *series) {
    prometheus_buckets(page, coarse, &series->durations);
}

static void write_each(const HttpMetrics *metrics, MetricsPage page,
                       void (*write)(MetricsPage page, const HttpSeries *series)) {
    for (size_t i = 0; i < metrics->count; i++) {
        AUTO(buffer_free) Buffer labels = {0};
        prometheus_add_label(&labels, "handler", metrics->series[i].handler);
        prometheus_add_label(&labels, "method", metrics->series[i].method);
        page.labels = labels.data;
        write(page, &metrics->series[i]);
    }
}

// The usual ones are there from the start, or else a rate would miss the first of each.
static void write_code(MetricsPage page, int code, uint64_t count) {
    char text[16];
    snprintf(text, sizeof text, "%03d", code);
    if (count > 0 || strstr("200 400 401 403 404 405 413 499 500 503", text))
        prometheus_sample(page, "http_responses_total", "code", text, (double)count);
}

void http_metrics_write(HttpMetrics *metrics, MetricsPage own) {
    const MetricsPage page = {own.out, "", "http_"};
    pthread_mutex_lock(&metrics->lock);
    prometheus_describe(page, "requests_total", "counter", "By route, method and class of status.");
    write_each(metrics, page, write_counts);
    prometheus_describe(page, coarse.name, "histogram", coarse.help);
    write_each(metrics, page, write_durations);
    prometheus_histogram(page, fine, &metrics->durations);

    prometheus_describe(own, "http_responses_total", "counter", "By exact status.");
    for (int code = 0; code < HTTP_CODES; code++)
        write_code(own, code, metrics->codes[code]);
    pthread_mutex_unlock(&metrics->lock);
}

void http_metrics_free(HttpMetrics *metrics) {
    free(metrics->series);
}
