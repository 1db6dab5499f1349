// GET /openapi.json. The file of that name has all but what only the running program knows.
#include "server/api/routes.h"

static const char document[] = {
#include "server/openapi_bytes.h"
};

Status route_openapi(Call *call) {
    const char *given = call->service->options.root_path;
    Str root = str_from(given ? given : "");
    root.size -= str_ends_with(root, STR("/"));
    Buffer json = {0};
    buffer_append(&json,
                  STR("{\"openapi\":\"3.1.0\",\"info\":{\"title\":\"Tessera\",\"version\":"
                      "\"" TESSERA_VERSION "\",\"description\":\"In a request, null means absent, "
                      "unknown fields are ignored, and numbers and booleans may come as "
                      "strings.\"},\"servers\":[{\"url\":"));
    json_write_string(&json, root.size > 0 ? root : STR("/"));
    buffer_append(&json, STR("}],"));
    buffer_append(&json, (Str){document + 1, sizeof document - 1}); // after its brace
    call_respond(call, &json);
    return STATUS_OK;
}
