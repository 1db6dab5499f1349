#include "server/monitor/tracer.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

#include "engine/base/clock.h"
#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/base/sizes.h"
#include "server/monitor/collector.h"
#include "server/monitor/otel_variables.h"

static const double closing_seconds = 0.5; // libcurl may take a second more to notice

struct Tracer {
    Collector collector;
    Attributes resource;
    bool has_service_name;
    bool follows_parent;
    double ratio; // of traces that are sampled
    double delay_seconds;
    size_t batch_size, capacity;

    const Engine *engine; // NULL until the thread runs
    pthread_t thread;
    bool is_failing; // the log has said so

    pthread_mutex_t lock; // over what follows
    pthread_cond_t wake;
    Buffer *queue; // [capacity]: a ring of encoded spans
    size_t first, count;
    uint64_t sent, dropped;
    bool is_closing;
};

// Settings

static Status read_sampler(Tracer *tracer, Error *error) {
    const char *sampler = getenv_or("OTEL_TRACES_SAMPLER", "parentbased_always_on");
    tracer->follows_parent = starts_with(sampler, "parentbased_");
    const char *root = sampler + (tracer->follows_parent ? strlen("parentbased_") : 0);
    tracer->ratio = strcmp(root, "always_off") != 0;
    if (strcmp(root, "traceidratio") == 0)
        return otel_number("OTEL_TRACES_SAMPLER_ARG", 0, 1, &tracer->ratio, error);
    if (IS_AMONG(root, "always_on", "always_off"))
        return STATUS_OK;
    return FAIL(error, STATUS_UNSUPPORTED,
                "OTEL_TRACES_SAMPLER is '%.40s'; use always_on, always_off or traceidratio, with "
                "or without parentbased_",
                sampler);
}

static void add_resource(void *context, const char *key, const char *value) {
    Tracer *tracer = context;
    const bool is_name = strcmp(key, "service.name") == 0;
    if (!is_name || !tracer->has_service_name)
        attribute_text(&tracer->resource, key, value);
    tracer->has_service_name |= is_name;
}

static Status read_settings(Tracer *tracer, Error *error) {
    TRY(read_sampler(tracer, error));
    const char *name = getenv_or("OTEL_SERVICE_NAME", NULL);
    if (name)
        add_resource(tracer, "service.name", name);
    TRY(otel_pairs("OTEL_RESOURCE_ATTRIBUTES", add_resource, tracer, error));
    add_resource(tracer, "service.name", "tessera");

    double milliseconds = 5000, capacity = 2048, batch_size = 512;
    TRY(otel_number("OTEL_BSP_SCHEDULE_DELAY", 1, 1e8, &milliseconds, error));
    TRY(otel_number("OTEL_BSP_MAX_QUEUE_SIZE", 1, 1e6, &capacity, error));
    TRY(otel_number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 1, 1e6, &batch_size, error));
    tracer->delay_seconds = milliseconds / 1000;
    tracer->capacity = (size_t)capacity;
    tracer->batch_size = (size_t)MIN(batch_size, capacity);
    tracer->queue = mem_alloc(tracer->capacity, sizeof *tracer->queue);
    return STATUS_OK;
}

Status tracer_open(const char *endpoint, Tracer **tracer, Error *error) {
    if (str_truth(str_from(getenv_or("OTEL_SDK_DISABLED", "false"))) == 1) {
        log_info("no traces are sent, because of OTEL_SDK_DISABLED");
        return STATUS_OK;
    }
    Tracer *t = *tracer = mem_alloc(1, sizeof *t);
    *t = (Tracer){.resource = RESOURCE_ATTRIBUTES,
                  .lock = PTHREAD_MUTEX_INITIALIZER,
                  .wake = PTHREAD_COND_INITIALIZER};
    Status status = collector_open(&t->collector, endpoint, error);
    if (status == STATUS_OK)
        status = read_settings(t, error);
    if (status != STATUS_OK)
        tracer_close(tracer);
    else
        log_info("sending traces to %s by %s", t->collector.origin,
                 t->collector.is_grpc ? "grpc" : "http/protobuf");
    return status;
}

// The queue

// The rule of Python's SDK, so that both choose the same traces.
bool tracer_samples(const Tracer *tracer, const TraceContext *context) {
    if (tracer->follows_parent && context->has_parent)
        return context->is_sampled;
    uint64_t low = 0;
    for (size_t i = 8; i < sizeof context->trace_id; i++)
        low = low << 8 | context->trace_id[i];
    return tracer->ratio == 1 || (double)low < tracer->ratio * 0x1p64;
}

static Buffer *queued(Tracer *tracer, size_t index) {
    return &tracer->queue[(tracer->first + index) % tracer->capacity];
}

void tracer_add(Tracer *tracer, const TraceSpan *span) {
    Buffer encoded = {0};
    otlp_append_span(&encoded, span);
    pthread_mutex_lock(&tracer->lock);
    if (tracer->count < tracer->capacity) {
        *queued(tracer, tracer->count++) = encoded;
    } else {
        tracer->dropped++;
        buffer_free(&encoded);
    }
    if (tracer->count == tracer->batch_size)
        pthread_cond_signal(&tracer->wake);
    pthread_mutex_unlock(&tracer->lock);
}

static void remove_first(Tracer *tracer, size_t count) {
    for (size_t i = 0; i < count; i++)
        buffer_free(queued(tracer, i));
    tracer->first += count;
    tracer->count -= count;
}

// The thread

// Without the lock: no other thread touches the spans that are queued.
static Status send_first(Tracer *tracer, size_t count) {
    AUTO(buffer_free) Buffer spans = {0}, request = {0};
    for (size_t i = 0; i < count; i++)
        buffer_append(&spans, buffer_str(queued(tracer, i)));
    otlp_append_request(&request, &tracer->resource, buffer_str(&spans));
    Error error;
    const Status status = collector_send(&tracer->collector, buffer_str(&request), &error);

    if (status != STATUS_OK && !tracer->is_failing)
        log_warning("cannot send traces to %s (%s); check the collector, and that "
                    "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL is its protocol",
                    tracer->collector.origin, error.message);
    if (status == STATUS_OK && tracer->is_failing)
        log_info("traces reach %s again", tracer->collector.origin);
    tracer->is_failing = status != STATUS_OK;
    return status;
}

// A full batch goes at once, unless the last one failed.
static void wait_for_batch(Tracer *tracer) {
    const double end = clock_seconds() + tracer->delay_seconds;
    const struct timespec deadline = {(time_t)end, (long)(1e9 * fmod(end, 1))};
    while (!tracer->is_closing && (tracer->is_failing || tracer->count < tracer->batch_size) &&
           clock_seconds() < end)
        pthread_cond_clockwait(&tracer->wake, &tracer->lock, CLOCK_MONOTONIC, &deadline);
}

static void *run_exporter(void *context) {
    Tracer *tracer = context;
    engine_avoid_compute_cpus(tracer->engine);
    pthread_mutex_lock(&tracer->lock);
    for (Status status = STATUS_OK;
         !tracer->is_closing || (tracer->count > 0 && status == STATUS_OK);) {
        wait_for_batch(tracer);
        const size_t count = MIN(tracer->count, tracer->batch_size);
        if (count == 0)
            continue;
        pthread_mutex_unlock(&tracer->lock);
        status = send_first(tracer, count);
        pthread_mutex_lock(&tracer->lock);
        if (status == STATUS_BUSY)
            continue;
        *(status == STATUS_OK ? &tracer->sent : &tracer->dropped) += count;
        remove_first(tracer, count);
    }
    pthread_mutex_unlock(&tracer->lock);
    return NULL;
}

Status tracer_start(Tracer *tracer, const Engine *engine, Error *error) {
    tracer->engine = engine;
    const int failure = pthread_create(&tracer->thread, NULL, run_exporter, tracer);
    if (!failure)
        return STATUS_OK;
    tracer->engine = NULL;
    return FAIL(error, STATUS_IO, "cannot start the thread for traces (%s); raise `ulimit -u`",
                strerror(failure));
}

void tracer_close(Tracer **tracer) {
    Tracer *t = *tracer;
    if (!t)
        return;
    t->collector.deadline = clock_seconds() + closing_seconds;
    pthread_mutex_lock(&t->lock);
    t->is_closing = true;
    pthread_cond_signal(&t->wake);
    pthread_mutex_unlock(&t->lock);
    if (t->engine)
        pthread_join(t->thread, NULL);
    remove_first(t, t->count);
    collector_close(&t->collector);
    buffer_free(&t->resource.encoded);
    free(t->queue);
    free(t);
    *tracer = NULL;
}

void tracer_write_metrics(Tracer *tracer, MetricsPage page) {
    pthread_mutex_lock(&tracer->lock);
    prometheus_counter(page, "trace_spans_sent_total", "Spans that the collector took.",
                       (double)tracer->sent);
    prometheus_counter(page, "trace_spans_dropped_total",
                       "Spans that it refused, or that found the queue full.",
                       (double)tracer->dropped);
    pthread_mutex_unlock(&tracer->lock);
}
