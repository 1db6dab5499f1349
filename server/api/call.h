// One API request, from its body to its response or its failure.
#pragma once

#include "server/api/service.h"

typedef struct {
    int code;          // the HTTP status, or 0 while all is well
    const char *param; // the field at fault, or NULL
    Error error;
} Failure;

typedef struct {
    const Service *service;
    Engine *engine;
    HttpExchange *http;
    Json *body;      // an object; NULL in a GET
    Arena arena;     // freed with the call
    Failure failure; // the first one, so that a run of fields can be read and then checked once
} Call;

void call_set_failure(Call *call, int code, const char *param, const char *format, ...)
    PRINTF_LIKE(4, 5);

// `return CALL_FAIL(call, 404, "model", "...", ...)`. Macros, so that analysers see the status.
#define CALL_FAIL(call, code, param, ...)                                                          \
    (call_set_failure(call, code, param, __VA_ARGS__), STATUS_INVALID)
#define REJECT(call, param, ...) CALL_FAIL(call, 400, param, __VA_ARGS__)

static inline Status call_status(const Call *call) {
    return call->failure.code ? STATUS_INVALID : STATUS_OK;
}

// Passes on what the engine made of the field `param`. `error` is read only if `status` is bad.
Status call_relay(Call *call, const char *param, Status status, const Error *error);

// Fails while the model loads, and once the server is stopping.
Status call_check_ready(Call *call);

// Responds with 200, and frees `json`.
void call_respond(Call *call, Buffer *json);
