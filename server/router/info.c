// The routes that describe the server, or reset it. None of them waits for a step of the engine.
#include "server/monitor/process_metrics.h"
#include "server/responses/store.h"
#include "server/router/routes.h"

Status route_health(Call *call) {
    if (engine_failure(call->engine))
        return CALL_FAIL(call, 503, NULL, "%s", engine_failure(call->engine));
    http_respond(call->http, 200, "application/json", STR("{\"status\":\"ok\"}"));
    return STATUS_OK;
}

Status route_load(Call *call) {
    JsonWriter out = json_object_writer();
    json_put_integer(&out, "server_load", call->service->requests);
    call_respond(call, &out);
    return STATUS_OK;
}

// Scrapers seldom have the key. They get the figures, but not the model's name.
Status route_metrics(Call *call) {
    Service *service = call->service;
    const bool trusted = access_is_granted(&service->access, call->http);
    const EngineStats stats = engine_stats(call->engine);
    AUTO(buffer_free) Buffer text = {0}, labels = {0};
    prometheus_add_label(&labels, "engine", "0");
    prometheus_add_label(&labels, "model_name", trusted ? service->model.names[0] : "hidden");
    const MetricsPage own = {&text, labels.data, "tessera_"};
    metrics_write(own, &service->metrics, &service->budget, &stats, engine_info(call->engine));
    prometheus_gauge(own, "numa_local_ratio",
                     "The share of the model's pages that are on their planned node.",
                     engine_numa_local_ratio(call->engine));
    response_store_write_metrics(service->responses, own);
    http_metrics_write(&service->http_metrics, own);
    if (service->tracer)
        tracer_write_metrics(service->tracer, own);
    process_metrics_write(&text);
    http_respond(call->http, 200, "text/plain; version=0.0.4; charset=utf-8", buffer_str(&text));
    return STATUS_OK;
}

Status route_tokenizer_info(Call *call) {
    http_respond(call->http, 200, "application/json", engine_tokenizer_info(call->engine));
    return STATUS_OK;
}

Status route_placement(Call *call) {
    http_respond(call->http, 200, "application/json", engine_info(call->engine)->placement);
    return STATUS_OK;
}

Status route_reset_prefix_cache(Call *call) {
    const bool success = engine_reset_caches(call->engine);
    if (success)
        log_info("the prefix cache and the cache of images have been emptied");
    JsonWriter out = json_object_writer();
    json_put_bool(&out, "success", success);
    call_respond(call, &out);
    return STATUS_OK;
}

Status route_version(Call *call) {
    http_respond(call->http, 200, "application/json", STR("{\"version\":\"" TESSERA_VERSION "\"}"));
    return STATUS_OK;
}
