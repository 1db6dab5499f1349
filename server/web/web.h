// The web page's files, which the build puts into the program.
#pragma once

#include "server/http/http.h"

typedef struct {
    const char *name;
    Str contents;
} WebFile;

// Written by `embed`. It starts with the page itself, and ends with a file that has no name.
extern const WebFile web_files[];

// "/" is the page, and "/web/NAME" one of its other files. NULL for any other path.
const WebFile *web_find(const char *path);

void web_send(HttpExchange *http, const WebFile *file);
