#include "server/api/call.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "server/api/random_id.h"

void call_set_failure(Call *call, int code, const char *param, const char *format, ...) {
    if (call->failure.code)
        return;
    char message[sizeof call->failure.error.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    call->failure = (Failure){.code = code, .param = param};
    error_set(&call->failure.error, "%s", message);
}

Status call_relay(Call *call, const char *param, Status status, const Error *error) {
    if (status == STATUS_OK)
        return STATUS_OK;
    const int code = status == STATUS_BUSY ? 503 : 400;
    return param ? CALL_FAIL(call, code, param, "%s: %s", param, error->message)
                 : CALL_FAIL(call, code, NULL, "%s", error->message);
}

Status call_check_phase(Call *call, ServicePhase last) {
    const ServicePhase phase = call->service->phase;
    if (phase >= SERVICE_READY && phase <= last)
        return STATUS_OK;
    return CALL_FAIL(call, 503, NULL, "%s; try again later",
                     phase == SERVICE_LOADING ? "the model is still loading"
                                              : "the server is shutting down");
}

void call_choose_id(Call *call, Str wish) {
    bool fit = wish.size > 0 && wish.size <= MAX_ID_BYTES;
    for (size_t i = 0; fit && i < wish.size; i++)
        fit = wish.data[i] > ' ' && wish.data[i] <= '~' && wish.data[i] != '"' &&
              wish.data[i] != '\\';
    if (fit) {
        snprintf(call->id, sizeof call->id, "%.*s", STR_ARG(wish));
        return;
    }
    const RandomId id = random_id();
    snprintf(call->id, sizeof call->id, "%016" PRIx64 "%016" PRIx64, id.bits[0], id.bits[1]);
}

void failure_respond(HttpExchange *http, const Failure *failure, Str json) {
    if (failure->code == 503)
        http_add_header(http, "Retry-After", "1");
    http_respond(http, failure->code, "application/json", json);
}

void call_respond(Call *call, Buffer *json) {
    http_respond(call->http, 200, "application/json", buffer_str(json));
    buffer_free(json);
}
