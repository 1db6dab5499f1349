// One API request, from its body to its response or its failure.
#pragma once

#include "engine/base/json_write.h"
#include "server/api/service.h"

typedef struct {
    int code;          // the HTTP status, or 0 while all is well
    const char *param; // the field at fault, or NULL
    Error error;
    const char *name; // OpenAI's code for it, where clients act on that; or NULL
} Failure;

// What each API calls a failure of one status.
typedef struct {
    int code;
    const char *openai, *anthropic, *llama;
} ErrorTypes;

const ErrorTypes *error_types(const Failure *failure);

enum {
    MAX_ID_BYTES = 128,
    MAX_BODY_BYTES = 32 << 20,
    LARGE_BODY_BYTES = 1 << 20,
    TEXT_COPIES = 4, // of a body's texts, as its messages are gathered and adapted
};

typedef struct {
    Service *service;
    Engine *engine;
    HttpExchange *http;
    Str path_parameter; // what stands for the {name} in the route's path
    Json *body;         // an object; NULL in a GET
    size_t body_bytes;
    Account account;   // of its memory
    size_t prepaid;    // see call_prepay
    size_t kept_bytes; // that outlast the reading, beside what the call itself holds
    bool is_read;      // see call_end_reading
    Json *schema;      // of the answer, if that came as text
    ImageList images;  // of its messages
    Arena arena;       // freed with the call
    Failure failure;   // the first one, so that a run of fields can be read and then checked once

    char id[MAX_ID_BYTES + 1]; // printable ASCII, with no space, quote or backslash
    Progress progress;         // of all its requests together, for the log
    bool client_left;
    Error redacted;       // the failure's message, with none of the request's text
    Buffer logged_prompt; // the last one
    TraceContext trace;   // its state is NULL until a span needs it
} Call;

void call_set_failure(Call *call, int code, const char *param, const char *format, ...)
    PRINTF_LIKE(4, 5);
#define call_reject(call, param, ...) call_set_failure(call, 400, param, __VA_ARGS__)

// `return CALL_FAIL(call, 404, "model", "...", ...)`. Macros, so that analysers see the status.
#define CALL_FAIL(call, code, param, ...)                                                          \
    (call_set_failure(call, code, param, __VA_ARGS__), STATUS_INVALID)
#define REJECT(call, param, ...) CALL_FAIL(call, 400, param, __VA_ARGS__)

static inline Status call_status(const Call *call) {
    return call->failure.code ? STATUS_INVALID : STATUS_OK;
}

// For the log and the metrics, which have nginx's 499 for a client that left.
static inline int call_code(const Call *call) {
    return call->client_left ? 499 : call->failure.code ? call->failure.code : 200;
}

// Passes on what the engine made of the field `param`. `error` is read only if `status` is bad.
Status call_relay(Call *call, const char *param, Status status, const Error *error);

// Claims memory for the call. A refusal is its failure: 503, or 413 if it could never fit.
Status call_claim(Call *call, size_t bytes);

// Claims at once what later calls of call_claim will ask for, so that no work is begun in vain.
Status call_prepay(Call *call, size_t bytes);

// Once the prompt is tokens: frees the messages, and keeps a claim only on what is left.
Status call_end_reading(Call *call);

// Fails unless the service is in a phase from SERVICE_READY to `last`.
Status call_check_phase(Call *call, ServicePhase last);

// Which API key the call came with. Without keys, all callers are one.
int call_owner(const Call *call);

// Whether the client speaks Anthropic's API, where the route does not tell.
bool call_is_from_anthropic(const Call *call);

// Takes the id that the client has chosen, if it is fit to be one; or else makes one up.
void call_choose_id(Call *call, Str wish);

// What responses call the model.
static inline const char *call_model_name(const Call *call) {
    return call->service->model.names[0];
}

// These finish the JSON, send it, and leave the writer zeroed. An event's `name` may be NULL.
Status call_respond(Call *call, JsonWriter *out); // STATUS_OK, for a route to return
void failure_respond(HttpExchange *http, const Failure *failure, JsonWriter *out);
void event_send(HttpExchange *http, const char *name, JsonWriter *out);

Status call_respond_with(Call *call, Str json); // the same, for finished text

// Sends what has been written of a response, if that is much. call_respond sends the rest.
void call_respond_in_part(Call *call, JsonWriter *out);
