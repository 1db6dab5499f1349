// GET /health, /v1/models and /version. None of them waits for the engine.
#include <inttypes.h>

#include "server/api/routes.h"

Status route_health(Call *call) {
    http_respond(call->http, 200, "text/plain", STR(""));
    return STATUS_OK;
}

Status route_models(Call *call) {
    const ServedModel *model = &call->service->model;
    Buffer json = {0};
    buffer_append(&json, STR("{\"object\":\"list\",\"data\":["));
    for (size_t i = 0; i < model->name_count; i++) {
        buffer_append(&json, i == 0 ? STR("{\"id\":") : STR(",{\"id\":"));
        json_write_string(&json, str_from(model->names[i]));
        buffer_append(&json, STR(",\"root\":"));
        json_write_string(&json, str_from(model->source));
        buffer_printf(&json,
                      ",\"object\":\"model\",\"created\":%" PRId64 ",\"owned_by\":\"tessera\","
                      "\"parent\":null,\"max_model_len\":%d,\"permission\":[]}",
                      model->created, engine_info(call->engine)->max_model_len);
    }
    buffer_append(&json, STR("]}"));
    call_respond(call, &json);
    return STATUS_OK;
}

Status route_version(Call *call) {
    http_respond(call->http, 200, "application/json", STR("{\"version\":\"" TESSERA_VERSION "\"}"));
    return STATUS_OK;
}
