// The routes that describe the server, or reset it. None of them waits for a step of the engine.
#include "server/monitor/process_metrics.h"
#include "server/responses/store.h"
#include "server/router/routes.h"

Status route_health(Call *call) {
    if (engine_failure(call->engine))
        return CALL_FAIL(call, 503, NULL, "%s", engine_failure(call->engine));
    return call_respond_with(call, STR("{\"status\":\"ok\"}"));
}

Status route_load(Call *call) {
    JsonWriter out = json_object_writer();
    json_put_integer(&out, "server_load", call->service->requests);
    return call_respond(call, &out);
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
    return call_respond_with(call, engine_tokenizer_info(call->engine));
}

Status route_placement(Call *call) {
    return call_respond_with(call, engine_info(call->engine)->placement);
}

Status route_reset_prefix_cache(Call *call) {
    const bool success = engine_reset_caches(call->engine);
    if (success)
        log_info("the prefix cache and the cache of images have been emptied");
    JsonWriter out = json_object_writer();
    json_put_bool(&out, "success", success);
    return call_respond(call, &out);
}

Status route_version(Call *call) {
    return call_respond_with(call, STR("{\"version\":\"" TESSERA_VERSION "\"}"));
}
