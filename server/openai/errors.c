#include "server/openai/openai.h"
#include "server/openai/response.h"

void openai_send_error(HttpExchange *http, const Failure *failure) {
    JsonWriter out = json_object_writer();
    json_begin_object(&out, "error");
    json_put_text(&out, "message", failure->error.message);
    json_put_text(&out, "type", error_types(failure)->openai);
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
