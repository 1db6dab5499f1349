#include "server/api/service.h"

#include <string.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "engine/base/sizes.h"
#include "server/api/openai.h"
#include "server/api/routes.h"

enum {
    MAX_BODY_BYTES = 32 << 20,
    MAX_BODY_VALUES = 1 << 21, // each takes about 100 bytes once parsed

    // The other connections stay free for probes, and for telling clients to come back later.
    MAX_CALLS = HTTP_MAX_CONNECTIONS * 3 / 4,

    STOP_SECONDS = 2,
};

typedef struct {
    const char *method, *path;
    Status (*handle)(Call *call);
} Route;

static const Route routes[] = {
    {"POST", "/v1/chat/completions", route_chat_completions},
    {"POST", "/v1/completions", route_completions},
    {"POST", "/tokenize", route_tokenize},
    {"POST", "/detokenize", route_detokenize},
    {"GET", "/v1/models", route_models},
    {"GET", "/health", route_health},
    {"GET", "/version", route_version},
};

static const Route *find_route(const char *path) {
    for (size_t i = 0; i < COUNT_OF(routes); i++)
        if (strcmp(routes[i].path, path) == 0)
            return &routes[i];
    return NULL;
}

// An upper bound: it counts punctuation inside strings too.
static size_t count_values(Str json) {
    size_t count = 0;
    for (size_t at = 0; at < json.size; at++)
        count += json.data[at] == ',' || json.data[at] == '[' || json.data[at] == '{';
    return count;
}

static Status parse_body(Call *call, BodyResult result, Str text) {
    if (result == BODY_TOO_LARGE)
        return CALL_FAIL(call, 413, NULL, "the body is larger than %d MiB; send less at a time",
                         MAX_BODY_BYTES >> 20);
    if (result == BODY_BROKEN)
        return REJECT(call, NULL, "the body is cut short or badly chunked; send it again");
    if (count_values(text) > MAX_BODY_VALUES)
        return CALL_FAIL(call, 413, NULL, "the body has more than %d values; send less at a time",
                         MAX_BODY_VALUES);
    Error error;
    if (json_parse(text, &call->body, &error) != STATUS_OK)
        return REJECT(call, NULL, "%s; send a JSON object as the body", error.message);
    if (json_type(call->body) != JSON_OBJECT)
        return REJECT(call, NULL, "the body is not a JSON object; send one");
    return STATUS_OK;
}

static Status read_body(Call *call) {
    Buffer text = {0};
    const BodyResult result = http_read_body(call->http, MAX_BODY_BYTES, &text);
    const Status status = parse_body(call, result, buffer_str(&text));
    buffer_free(&text);
    return status;
}

static Status check_model_name(Call *call) {
    const ServedModel *model = &call->service->model;
    const Json *field = json_get(call->body, "model");
    if (field && json_type(field) != JSON_STRING)
        return REJECT(call, "model", "model must be a string");
    const Str name = json_string(field);
    bool known = name.size == 0;
    for (size_t i = 0; i < model->name_count; i++)
        known |= str_is(name, model->names[i]);
    if (!known)
        return CALL_FAIL(call, 404, "model", "The model `%.200s` does not exist; ask for `%s`",
                         name.data, model->names[0]);
    return STATUS_OK;
}

static Status dispatch(Call *call, int other_calls) {
    const Route *route = find_route(http_path(call->http));
    if (!route)
        return CALL_FAIL(call, 404, NULL,
                         "there is no route %.200s; the API's base URL ends in /v1",
                         http_path(call->http));
    if (strcmp(route->method, http_method(call->http)) != 0) {
        http_add_header(call->http, "Allow", route->method);
        return CALL_FAIL(call, 405, NULL, "%s does not take this method; use %s", route->path,
                         route->method);
    }
    TRY(call_check_ready(call));
    call->engine = call->service->model.engine;
    if (strcmp(route->method, "POST") == 0) {
        if (other_calls >= MAX_CALLS)
            return CALL_FAIL(call, 503, NULL, "%d requests are in progress; try again later",
                             MAX_CALLS);
        TRY(read_body(call));
        TRY(check_model_name(call));
    }
    return route->handle(call);
}

static void handle(void *context, HttpExchange *http) {
    Service *service = context;
    Call call = {.service = service, .http = http};
    if (dispatch(&call, service->calls++) != STATUS_OK)
        openai_send_error(http, &call.failure);
    json_free(&call.body);
    arena_free(&call.arena);
    service->calls--;
}

static void refuse(HttpExchange *http, int code, const char *message) {
    Failure failure = {.code = code};
    error_set(&failure.error, "%s", message);
    openai_send_error(http, &failure);
}

HttpHandlers service_handlers(Service *service) {
    return (HttpHandlers){.handle = handle, .refuse = refuse, .context = service};
}

void service_start(Service *service, ServedModel model) {
    service->model = model;
    service->phase = SERVICE_READY;
}

void service_stop(Service *service) {
    service->phase = SERVICE_STOPPING;
    const double deadline = clock_seconds() + STOP_SECONDS;
    while (service->calls > 0 && clock_seconds() < deadline)
        usleep(10000);
}
