// tessera serve
#include <math.h>
#include <signal.h>
#include <time.h>

#include "engine/base/clock.h"
#include "engine/base/interrupt.h"
#include "engine/base/log.h"
#include "server/cli/commands.h"
#include "server/cli/supervisor.h"
#include "server/monitor/stats_log.h"
#include "server/router/router.h"

#define FALLBACK_MODEL "HuggingFaceTB/SmolLM2-135M-Instruct"

static Status open_engine(EngineOptions *options, Engine **engine, Error *error) {
    supervisor_fetching(options->model);
    options->on_progress = supervisor_loading;
    return engine_open(options, engine, error);
}

// Leaves in `options->model` the model that it opened. One that the user named is never replaced.
static Status open_model(EngineOptions *options, Engine **engine, Error *error) {
    const bool is_named = options->model != NULL;
    options->model = is_named ? options->model : DEFAULT_MODEL;
    const Status status = open_engine(options, engine, error);
    if (is_named || status != STATUS_REFUSED)
        return status;
    log_warning("%s", error->message);
    log_warning("the Hub refused the default model, " DEFAULT_MODEL "; serving " FALLBACK_MODEL
                " instead");
    options->model = FALLBACK_MODEL;
    return open_engine(options, engine, error);
}

// Until a deferred signal comes.
static void keep_watch(const Options *options, Service *service, const char *url) {
    Engine *engine = service->model.engine;
    Supervisor supervisor = supervisor_ready(service->model.names[0], url);
    StatsLog stats = {.interval = options->log.stats_seconds, .since = clock_seconds()};
    double pause;
    do {
        supervisor_report(&supervisor, engine);
        pause = supervisor.period;
        if (!options->log.no_stats)
            pause =
                fmin(pause, stats_log_update(&stats, engine, service->metrics.generated_tokens));
    } while (!interrupt_wait_for(pause));
}

static Status serve(const Options *options, Service *service, Error *error) {
    // The port comes first: loading may take minutes, and should not be done in vain.
    HttpOptions listening = options->http;
    listening.max_connections = service_max_connections(service);
    HttpServer *http;
    TRY(http_listen(listening, service_handlers(service), &http, error));

    EngineOptions engine_options = options->engine;
    Engine *engine;
    Status status = open_model(&engine_options, &engine, error);
    if (status == STATUS_OK && service->tracer)
        status = tracer_start(service->tracer, engine, error);
    if (status != STATUS_OK) {
        http_close(&http);
        engine_close(&engine);
        return status;
    }

    const Words *names = &options->served_model_names;
    const ServedModel model = {
        .engine = engine,
        .source = engine_options.model,
        .names = names->count > 0 ? names->items : &engine_options.model,
        .name_count = names->count > 0 ? names->count : 1,
        .created = time(NULL),
        .reasoning_fields = options->reasoning_fields,
    };
    interrupt_defer(SIGINT);
    interrupt_defer(SIGTERM);
    service_start(service, model);
    log_verbatim(LOG_INFO, "serving %s at %s", model.names[0], http_url(http));

    keep_watch(options, service, http_url(http));
    const double drain_seconds = interrupt_pending() == SIGTERM ? options->shutdown_timeout : 0;
    log_info("shutting down; requests in progress have %g seconds to end", drain_seconds);
    supervisor_stopping(drain_seconds);
    service_stop(service, drain_seconds);
    http_close(&http);
    tracer_close(&service->tracer);
    engine_close(&engine);
    return STATUS_OK;
}

Status run_serve(const Options *options, Error *error) {
    AUTO(service_free) Service service;
    TRY(service_init(&service, &options->service, error));
    return serve(options, &service, error);
}
