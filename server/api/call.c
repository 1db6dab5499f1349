#include "server/api/call.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "engine/base/random_id.h"
#include "engine/base/sizes.h"

enum {
    PART_BYTES = 1 << 20
};

const ErrorTypes *error_types(const Failure *failure) {
    static const ErrorTypes types[] = {
        {400, "BadRequestError", "invalid_request_error", "invalid_request_error"},
        {401, "AuthenticationError", "authentication_error", "authentication_error"},
        {403, "PermissionDeniedError", "permission_error", "permission_error"},
        {404, "NotFoundError", "not_found_error", "not_found_error"},
        {413, "BadRequestError", "request_too_large", "invalid_request_error"},
        {500, "InternalServerError", "api_error", "server_error"},
        {501, "BadRequestError", "api_error", "not_supported_error"},
        {503, "ServiceUnavailableError", "overloaded_error", "unavailable_error"},
    };
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].code == failure->code)
            return &types[i];
    return &types[0];
}

void call_set_failure(Call *call, int code, const char *param, const char *format, ...) {
    if (call->failure.code)
        return;
    call->failure = (Failure){.code = code, .param = param};
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&call->failure.error, format, arguments);
    va_end(arguments);
    snprintf(call->redacted.message, sizeof call->redacted.message, "%s", error_redacted());

    // To whatever met it, a refusal of memory may have looked like bad input.
    const Account *account = &call->account;
    if (account->refusal != STATUS_OK) {
        call->failure =
            (Failure){account->refusal == STATUS_BUSY ? 503 : 413, .error = account->error};
        call->redacted = account->error;
    }
}

Status call_claim(Call *call, size_t bytes) {
    const size_t paid = MIN(bytes, call->prepaid);
    call->prepaid -= paid;
    Error error;
    return call_relay(call, NULL, account_claim(&call->account, bytes - paid, &error), &error);
}

Status call_prepay(Call *call, size_t bytes) {
    assert(call->prepaid == 0);
    TRY(call_claim(call, bytes));
    call->prepaid = bytes;
    return STATUS_OK;
}

Status call_end_reading(Call *call) {
    if (call->is_read)
        return STATUS_OK;
    call->is_read = true;
    json_remove(call->body, json_member(call->body, "messages"));
    const size_t kept = json_bytes(call->body) + call->kept_bytes + json_bytes(call->schema) +
                        call->arena.used_bytes + image_list_bytes(&call->images);
    const size_t held = call->account.held;
    account_release(&call->account, held - MIN(kept, held));
    return call_claim(call, kept - MIN(kept, held));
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

int call_owner(const Call *call) {
    return access_find_key(&call->service->access, call->http);
}

bool call_is_from_anthropic(const Call *call) {
    return *http_header(call->http, "Anthropic-Version");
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

Status call_respond_with(Call *call, Str json) {
    http_respond(call->http, 200, "application/json", json);
    return STATUS_OK;
}

Status call_respond(Call *call, JsonWriter *out) {
    call_respond_with(call, json_finish(out));
    json_writer_free(out);
    return STATUS_OK;
}

void failure_respond(HttpExchange *http, const Failure *failure, JsonWriter *out) {
    if (failure->code == 503)
        http_add_header(http, "Retry-After", "1");
    http_respond(http, failure->code, "application/json", json_finish(out));
    json_writer_free(out);
}

void event_send(HttpExchange *http, const char *name, JsonWriter *out) {
    if (name)
        http_send_named_event(http, name, json_finish(out));
    else
        http_send_event(http, json_finish(out));
    json_writer_free(out);
}

void call_respond_in_part(Call *call, JsonWriter *out) {
    if (out->text.size <= PART_BYTES)
        return;
    http_respond_in_part(call->http, "application/json", buffer_str(&out->text));
    buffer_truncate(&out->text, 0);
}
