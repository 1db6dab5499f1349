// GET /openapi.json. The file of that name has all but what only the running program knows.
#include "server/router/routes.h"

static const char document[] = {
#include "server/openapi_bytes.h"
};

Status route_openapi(Call *call) {
    const char *given = call->service->options.root_path;
    Str root = str_from(given ? given : "");
    root.size -= str_ends_with(root, STR("/"));
    JsonWriter out = json_object_writer();
    json_put_text(&out, "openapi", "3.1.0");
    json_begin_object(&out, "info");
    json_put_text(&out, "title", "Tessera");
    json_put_text(&out, "version", TESSERA_VERSION);
    json_put_text(&out, "description",
                  "In a request, null means absent, unknown fields are ignored, and numbers and "
                  "booleans may come as strings.");
    json_end(&out);
    json_begin_array(&out, "servers");
    json_begin_object(&out, NULL);
    json_put_string(&out, "url", root.size > 0 ? root : STR("/"));
    json_end(&out);
    json_end(&out);
    const Str rest = str_trim((Str){document, sizeof document});
    json_put_raw(&out, NULL, str_slice(rest, 1, rest.size - 1)); // without its braces
    return call_respond(call, &out);
}
