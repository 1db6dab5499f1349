#include "server/openai/openai.h"
#include "server/openai/response.h"

static const char *error_type(int code) {
    switch (code) {
    case 401:
        return "AuthenticationError";
    case 403:
        return "PermissionDeniedError";
    case 404:
        return "NotFoundError";
    case 500:
        return "InternalServerError";
    case 503:
        return "ServiceUnavailableError";
    default:
        return "BadRequestError";
    }
}

void openai_send_error(HttpExchange *http, const Failure *failure) {
    JsonWriter out = {0};
    json_begin_object(&out, NULL);
    json_begin_object(&out, "error");
    json_put_text(&out, "message", failure->error.message);
    json_put_text(&out, "type", error_type(failure->code));
    json_put_text(&out, "param", failure->param);
    if (failure->name)
        json_put_text(&out, "code", failure->name);
    else
        json_put_integer(&out, "code", failure->code);
    if (http_events_begun(http)) {
        event_send(http, NULL, &out);
        openai_end_stream(http);
    } else {
        failure_respond(http, failure, &out);
    }
}
