// GET /v1/models and /v1/models/ID. Anthropic's client gets the members that it reads too.
#include <inttypes.h>
#include <time.h>

#include "server/api/blocks.h"
#include "server/api/routes.h"

static void write_model(Buffer *out, const Call *call, Str name) {
    const ServedModel *model = &call->service->model;
    const int context = engine_info(call->engine)->max_model_len;
    buffer_append(out, STR("{\"id\":"));
    json_write_string(out, name);
    write_string_member(out, "root", str_from(model->source));
    buffer_printf(out,
                  ",\"object\":\"model\",\"created\":%" PRId64 ",\"owned_by\":\"tessera\","
                  "\"parent\":null,\"max_model_len\":%d,\"permission\":[]",
                  model->created, context);
    if (call_is_from_anthropic(call)) {
        char date[32];
        strftime(date, sizeof date, "%FT%TZ", gmtime_r(&(time_t){model->created}, &(struct tm){0}));
        write_string_member(out, "display_name", name);
        buffer_printf(out,
                      ",\"type\":\"model\",\"created_at\":\"%s\",\"lifecycle\":\"active\","
                      "\"max_input_tokens\":%d",
                      date, context);
    }
    buffer_append_byte(out, '}');
}

Status route_models(Call *call) {
    const ServedModel *model = &call->service->model;
    Buffer json = {0};
    buffer_append(&json, STR("{\"object\":\"list\",\"data\":["));
    for (size_t i = 0; i < model->name_count; i++) {
        buffer_append(&json, i > 0 ? STR(",") : STR(""));
        write_model(&json, call, str_from(model->names[i]));
    }
    buffer_append_byte(&json, ']');
    if (call_is_from_anthropic(call)) {
        buffer_append(&json, STR(",\"has_more\":false"));
        write_string_member(&json, "first_id", str_from(model->names[0]));
        write_string_member(&json, "last_id", str_from(model->names[model->name_count - 1]));
    }
    buffer_append_byte(&json, '}');
    call_respond(call, &json);
    return STATUS_OK;
}

// As /v1/messages does, it answers to the names of Anthropic's models.
Status route_model(Call *call) {
    const ServedModel *model = &call->service->model;
    const Str name = call->path_parameter;
    bool is_known = call_is_from_anthropic(call) && str_starts_with(name, STR("claude-"));
    const char *served = model->names[0];
    for (size_t i = 0; i < model->name_count; i++) {
        is_known |= str_is(name, model->names[i]);
        served = str_is(name, model->names[i]) ? model->names[i] : served;
    }
    if (!is_known)
        return CALL_FAIL(call, 404, "model", "The model `%.200s` does not exist; ask for `%s`",
                         name.data, served);
    Buffer json = {0};
    write_model(&json, call, str_from(served));
    call_respond(call, &json);
    return STATUS_OK;
}
