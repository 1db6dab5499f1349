#include "server/router/router.h"

#include <malloc.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "engine/base/sizes.h"
#include "server/anthropic/anthropic.h"
#include "server/api/call_log.h"
#include "server/api/fields.h"
#include "server/llama/llama.h"
#include "server/openai/openai.h"
#include "server/responses/responses.h"
#include "server/responses/store.h"
#include "server/router/body.h"
#include "server/router/paths.h"
#include "server/router/routes.h"
#include "server/web/web.h"

enum {
    MALLOC_ARENAS = 8,

    SPARE_UPLOADS = 64, // so that /tokenize works while the queue is full
    STOP_SECONDS = 2,
};

typedef enum {
    ROUTE_PAGE,    // needs no key and no model, and is logged only at LOG_DEBUG
    ROUTE_PROBE,   // needs no key, and is logged likewise
    ROUTE_MONITOR, // the same, and answers while the server drains
    ROUTE_PRIVATE, // reveals the model
    ROUTE_MODEL,   // runs it
    ROUTE_CONTROL, // changes the server, and takes no body
} RouteKind;

// Whose errors a route sends.
typedef enum {
    OPENAI,
    ANTHROPIC,
    LLAMA,
    EITHER, // of the first two: the client tells which it speaks
} Dialect;

typedef struct {
    const char *method, *path; // the path may have a parameter: see paths.h
    RouteKind kind;
    Dialect dialect;
    Status (*handle)(Call *call);
} Route;

// SageMaker's one path for everything.
static Status route_invocations(Call *call) {
    return json_get(call->body, "messages") ? route_chat_completions(call)
                                            : route_completions(call);
}

// vLLM and llama.cpp have this path, with different bodies.
static Status route_either_tokenize(Call *call) {
    const Json *body = call->body;
    return json_get(body, "content") && !json_get(body, "prompt") && !json_get(body, "messages")
               ? route_llama_tokenize(call)
               : route_tokenize(call);
}

static const Route routes[] = {
    {"POST", "/v1/chat/completions", ROUTE_MODEL, OPENAI, route_chat_completions},
    {"POST", "/v1/completions", ROUTE_MODEL, OPENAI, route_completions},
    {"POST", "/v1/messages", ROUTE_MODEL, ANTHROPIC, route_messages},
    {"POST", "/v1/responses", ROUTE_MODEL, OPENAI, route_responses},
    {"POST", "/invocations", ROUTE_MODEL, OPENAI, route_invocations},
    {"POST", "/v1/chat/completions/render", ROUTE_PRIVATE, OPENAI, route_render},
    {"POST", "/v1/messages/count_tokens", ROUTE_PRIVATE, ANTHROPIC, route_count_tokens},
    {"POST", "/v1/responses/input_tokens", ROUTE_PRIVATE, OPENAI, route_input_tokens},
    {"GET", "/v1/responses/{response_id}", ROUTE_PRIVATE, OPENAI, route_get_response},
    {"DELETE", "/v1/responses/{response_id}", ROUTE_PRIVATE, OPENAI, route_delete_response},
    {"GET", "/v1/responses/{response_id}/input_items", ROUTE_PRIVATE, OPENAI, route_input_items},
    {"POST", "/tokenize", ROUTE_PRIVATE, OPENAI, route_either_tokenize},
    {"POST", "/detokenize", ROUTE_PRIVATE, OPENAI, route_detokenize},
    {"GET", "/tokenizer_info", ROUTE_PRIVATE, OPENAI, route_tokenizer_info},
    {"GET", "/v1/models", ROUTE_PRIVATE, EITHER, route_models},
    {"GET", "/v1/models/{model:path}", ROUTE_PRIVATE, EITHER, route_model},
    {"GET", "/placement", ROUTE_PRIVATE, OPENAI, route_placement},
    {"POST", "/completion", ROUTE_MODEL, LLAMA, route_llama_completion},
    {"POST", "/completions", ROUTE_MODEL, LLAMA, route_llama_completion},
    {"POST", "/infill", ROUTE_MODEL, LLAMA, route_llama_infill},
    {"POST", "/apply-template", ROUTE_PRIVATE, LLAMA, route_llama_apply_template},
    {"GET", "/props", ROUTE_PRIVATE, LLAMA, route_llama_props},
    {"GET", "/slots", ROUTE_PRIVATE, LLAMA, route_llama_slots},
    {"POST", "/reset_prefix_cache", ROUTE_CONTROL, OPENAI, route_reset_prefix_cache},
    {"GET", "/v1/health", ROUTE_PROBE, OPENAI, route_health},
    {"GET", "/health", ROUTE_PROBE, OPENAI, route_health},
    {"GET", "/ping", ROUTE_PROBE, OPENAI, route_health},
    {"POST", "/ping", ROUTE_PROBE, OPENAI, route_health},
    {"GET", "/api/hello", ROUTE_PROBE, OPENAI, route_health}, // Claude Code's
    {"GET", "/openapi.json", ROUTE_MONITOR, OPENAI, route_openapi},
    {"GET", "/version", ROUTE_MONITOR, OPENAI, route_version},
    {"GET", "/metrics", ROUTE_MONITOR, OPENAI, route_metrics},
    {"GET", "/load", ROUTE_MONITOR, OPENAI, route_load},
};

// A request's path, less the --root-path that it may start with.
static const char *inner_path(const Call *call, const char *path) {
    const char *root = call->service->options.root_path;
    size_t skipped = root ? strlen(root) : 0;
    skipped -= skipped > 0 && root[skipped - 1] == '/';
    return skipped > 0 && strncmp(path, root, skipped) == 0 ? path + skipped : path;
}

static const WebFile *find_web_file(const Call *call) {
    const WebFile *file = web_find(http_path(call->http));
    return file ? file : web_find(inner_path(call, http_path(call->http)));
}

static Status route_web_file(Call *call) {
    web_send(call->http, find_web_file(call));
    return STATUS_OK;
}

static const Route web_file_route = {"GET", "the web page", ROUTE_PAGE, OPENAI, route_web_file};

// A model's name may be a folder's, with slashes and dots that the tidied path has lost.
static bool route_matches(const Route *route, const Call *call, Str *parameter) {
    const char *const paths[] = {http_untidied_path(call->http), http_path(call->http)};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (path_matches(route->path, paths[i], parameter) ||
            path_matches(route->path, inner_path(call, paths[i]), parameter))
            return true;
    return false;
}

// The route with the request's path and method; or else one with its path; or else NULL. Of two
// paths that match, the earlier in the table counts.
static const Route *find_route(Call *call) {
    const Route *found = find_web_file(call) ? &web_file_route : NULL;
    for (const Route *route = routes; route < routes + COUNT_OF(routes); route++)
        if (found ? strcmp(route->path, found->path) == 0 &&
                        strcmp(route->method, http_method(call->http)) == 0
                  : route_matches(route, call, &call->path_parameter))
            found = route;
    return found;
}

static Status refuse_path(Call *call) {
    const char *paths[COUNT_OF(routes)];
    for (size_t i = 0; i < COUNT_OF(routes); i++)
        paths[i] = routes[i].path;
    return path_refuse(call, inner_path(call, http_path(call->http)), paths, COUNT_OF(routes));
}

static Status refuse_method(Call *call, const Route *route) {
    if (path_explain_absence(inner_path(call, http_path(call->http)))) // a parameter matched it
        return refuse_path(call);
    AUTO(buffer_free) Buffer methods = {0};
    buffer_append(&methods, str_from(route->method));
    for (const Route *other = routes; other < routes + COUNT_OF(routes); other++)
        if (other != route && strcmp(other->path, route->path) == 0)
            buffer_printf(&methods, ", %s", other->method);
    http_add_header(call->http, "Allow", methods.data);
    call_set_failure(call, 405, NULL, "%s does not take this method; use %s", route->path,
                     methods.data);
    return STATUS_INVALID;
}

static Status refuse_excess(Call *call, int limit) {
    return CALL_FAIL(call, 503, NULL, "%d requests are in progress; try again later", limit);
}

static Status answer_upload(Call *call, const Route *route) {
    mem_charge_to(&call->account);
    TRY(call_read_body(call));
    const Json *id = json_get(call->body, "request_id");
    if (id && !*http_header(call->http, "X-Request-Id"))
        call_choose_id(call, json_string(id));
    const Str model = json_string(field_of_type(call, call->body, "model", JSON_STRING));
    TRY(call_status(call));
    TRY(find_model_name(call, model, route->dialect == ANTHROPIC, &(const char *){0}));
    return route->handle(call);
}

// The excess is shed before its body is read.
static Status admit_upload(Call *call, const Route *route) {
    Service *service = call->service;
    const int limit = service->options.max_requests, weight = route->kind == ROUTE_MODEL;
    const int uploads = ++service->uploads,
              requests = atomic_fetch_add(&service->requests, weight) + weight;
    const Status status = weight > 0 && requests > limit ? refuse_excess(call, limit)
                          : uploads > limit + SPARE_UPLOADS
                              ? refuse_excess(call, limit + SPARE_UPLOADS)
                              : answer_upload(call, route);
    service->requests -= weight;
    service->uploads--;
    return status;
}

static Status dispatch(Call *call, const Route *route) {
    const Access *access = &call->service->access;
    access_add_cors_headers(access, call->http);
    if (!route)
        return refuse_path(call);
    Error error;
    if (route->kind >= ROUTE_MONITOR &&
        access_check_page(access, call->http, &error) != STATUS_OK) {
        http_close_after(call->http);
        return CALL_FAIL(call, 403, NULL, "%s", error.message);
    }
    if (access_answer_preflight(access, call->http))
        return STATUS_OK;
    if (strcmp(route->method, http_method(call->http)) != 0)
        return refuse_method(call, route);
    if (route->kind == ROUTE_PAGE)
        return route->handle(call);
    const bool is_private = route->kind >= ROUTE_PRIVATE;
    if (is_private && !access_is_granted(access, call->http)) {
        http_add_header(call->http, "WWW-Authenticate", "Bearer");
        http_close_after(call->http);
        return CALL_FAIL(
            call, 401, NULL,
            "the API key is missing or wrong; send the header Authorization: Bearer KEY");
    }
    TRY(call_check_phase(call, route->kind == ROUTE_MONITOR ? SERVICE_DRAINING : SERVICE_READY));
    call->engine = call->service->model.engine;
    engine_avoid_compute_cpus(call->engine);
    const bool has_body =
        is_private && route->kind != ROUTE_CONTROL && strcmp(route->method, "POST") == 0;
    return has_body ? admit_upload(call, route) : route->handle(call);
}

static void record_call(const Call *call, const Route *route) {
    const bool is_probe = route && route->kind < ROUTE_PRIVATE;
    const char *path = route && route->kind != ROUTE_PAGE ? route->path : NULL;
    if (!is_probe)
        http_metrics_record(&call->service->http_metrics, path, http_method(call->http),
                            call_code(call), clock_seconds() - call->progress.arrived);
    call_log_end(call, path, is_probe);
}

static void send_error(const Call *call, const Route *route) {
    const Dialect dialect = route ? route->dialect : EITHER;
    if (dialect == LLAMA)
        llama_send_error(call);
    else if (dialect == ANTHROPIC || (dialect == EITHER && call_is_from_anthropic(call)))
        anthropic_send_error(call->http, &call->failure);
    else
        openai_send_error(call->http, &call->failure);
}

static void handle(void *context, HttpExchange *http) {
    Service *service = context;
    service->calls++;
    Call call = {.service = service,
                 .http = http,
                 .account.budget = &service->budget,
                 .progress.arrived = clock_seconds()};
    call_choose_id(&call, str_from(http_header(http, "X-Request-Id")));
    http_name_response(http, call.id);

    const Route *route = find_route(&call);
    if (dispatch(&call, route) != STATUS_OK)
        send_error(&call, route);
    record_call(&call, route);
    mem_charge_to(NULL);
    json_free(&call.body);
    json_free(&call.schema);
    image_list_free(&call.images);
    arena_free(&call.arena);
    buffer_free(&call.logged_prompt);
    account_close(&call.account);
    service->calls--;
}

static void refuse(HttpExchange *http, int code, const char *message) {
    Failure failure = {.code = code};
    error_set(&failure.error, "%s", message);
    openai_send_error(http, &failure);
}

Status service_init(Service *service, const ServiceOptions *options, Error *error) {
    // glibc would make eight for each core, and what one keeps free no other can use.
    mallopt(M_ARENA_MAX, MALLOC_ARENAS);
    *service = (Service){.options = *options,
                         .metrics.lock = PTHREAD_MUTEX_INITIALIZER,
                         .http_metrics.lock = PTHREAD_MUTEX_INITIALIZER};
    TRY(access_init(&service->access, &options->access, error));
    return options->traces_endpoint ? tracer_open(options->traces_endpoint, &service->tracer, error)
                                    : STATUS_OK;
}

void service_free(Service *service) {
    response_store_free(&service->responses);
    access_free(&service->access);
    http_metrics_free(&service->http_metrics);
    tracer_close(&service->tracer);
}

HttpHandlers service_handlers(Service *service) {
    return (HttpHandlers){.handle = handle, .refuse = refuse, .context = service};
}

int service_max_connections(const Service *service) {
    return service->options.max_requests + SPARE_UPLOADS + HTTP_SPARE_CONNECTIONS;
}

// Left alone, glibc's thresholds rise with the largest block freed, to 32 and 64 MiB. Small blocks
// must merge as they are freed, since malloc_trim misses the top of a thread's arena.
static void keep_heap_lean(void) {
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    mallopt(M_TRIM_THRESHOLD, 256 << 10);
    mallopt(M_MXFAST, 0);
}

void service_start(Service *service, ServedModel model) {
    keep_heap_lean();
    service->budget.limit = engine_info(model.engine)->request_bytes;
    service->responses =
        response_store_create(engine_info(model.engine)->store_bytes, service->options.store_ttl);
    service->model = model;
    service->phase = SERVICE_READY;
}

static void enter_phase_and_wait(Service *service, ServicePhase phase, double seconds) {
    service->phase = phase;
    const double deadline = clock_seconds() + seconds;
    while (service->calls > 0 && clock_seconds() < deadline)
        usleep(10000);
}

void service_stop(Service *service, double drain_seconds) {
    enter_phase_and_wait(service, SERVICE_DRAINING, drain_seconds);
    enter_phase_and_wait(service, SERVICE_STOPPING, STOP_SECONDS);
}
