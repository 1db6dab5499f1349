#include "server/web/web.h"

#include <assert.h>
#include <string.h>

// The scripts make nodes and never parse HTML. With this the browser holds them to it, and lets
// nothing be loaded from another host or sent to one.
static const char policy[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types worker";

const WebFile *web_find(const char *path) {
    const Str folder = STR("/web/");
    if (strcmp(path, "/") == 0)
        return web_files;
    if (!str_starts_with(str_from(path), folder))
        return NULL;
    for (const WebFile *file = web_files + 1; file->name; file++)
        if (strcmp(file->name, path + folder.size) == 0)
            return file;
    return NULL;
}

static const char *content_type(Str name) {
    if (str_ends_with(name, STR(".html")))
        return "text/html; charset=utf-8";
    if (str_ends_with(name, STR(".css")))
        return "text/css; charset=utf-8";
    if (str_ends_with(name, STR(".js")))
        return "text/javascript; charset=utf-8";
    assert(str_ends_with(name, STR(".svg")));
    return "image/svg+xml";
}

void web_send(HttpExchange *http, const WebFile *file) {
    http_add_header(http, "Content-Security-Policy", policy);
    http_add_header(http, "X-Content-Type-Options", "nosniff");
    http_add_header(http, "Referrer-Policy", "no-referrer");
    http_add_header(http, "Cache-Control", "no-cache"); // an upgrade replaces the files together
    http_respond(http, 200, content_type(str_from(file->name)), file->contents);
}
