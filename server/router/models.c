// GET /v1/models and /v1/models/ID. Anthropic's client gets the members that it reads too.
#include <time.h>

#include "server/router/routes.h"

static void put_model(JsonWriter *out, const Call *call, const char *name) {
    const ServedModel *model = &call->service->model;
    const int context = engine_info(call->engine)->max_model_len;
    json_begin_object(out, NULL);
    json_put_text(out, "id", name);
    json_put_text(out, "root", model->source);
    json_put_text(out, "object", "model");
    json_put_integer(out, "created", model->created);
    json_put_text(out, "owned_by", "tessera");
    json_put_null(out, "parent");
    json_put_integer(out, "max_model_len", context);
    json_put_items(out, "permission", STR(""));
    if (call_is_from_anthropic(call)) {
        char date[32];
        strftime(date, sizeof date, "%FT%TZ", gmtime_r(&(time_t){model->created}, &(struct tm){0}));
        json_put_text(out, "display_name", name);
        json_put_text(out, "type", "model");
        json_put_text(out, "created_at", date);
        json_put_text(out, "lifecycle", "active");
        json_put_integer(out, "max_input_tokens", context);
    }
    json_end(out);
}

Status route_models(Call *call) {
    const ServedModel *model = &call->service->model;
    JsonWriter out = json_object_writer();
    json_put_text(&out, "object", "list");
    json_begin_array(&out, "data");
    for (size_t i = 0; i < model->name_count; i++)
        put_model(&out, call, model->names[i]);
    json_end(&out);
    if (call_is_from_anthropic(call)) {
        json_put_bool(&out, "has_more", false);
        json_put_text(&out, "first_id", model->names[0]);
        json_put_text(&out, "last_id", model->names[model->name_count - 1]);
    }
    return call_respond(call, &out);
}

Status find_model_name(Call *call, Str name, bool takes_claude, const char **served) {
    const ServedModel *model = &call->service->model;
    for (size_t i = 0; i < model->name_count; i++) {
        *served = model->names[i];
        if (str_is(name, *served))
            return STATUS_OK;
    }
    *served = model->names[0];
    if (name.size == 0 || (takes_claude && str_starts_with(name, STR("claude-"))))
        return STATUS_OK;
    return CALL_FAIL(call, 404, "model", "The model `%.200s` does not exist; ask for `%s`",
                     name.data, *served);
}

Status route_model(Call *call) {
    const char *served;
    TRY(find_model_name(call, call->path_parameter, call_is_from_anthropic(call), &served));
    JsonWriter out = {0};
    put_model(&out, call, served);
    return call_respond(call, &out);
}
