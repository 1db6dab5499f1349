// What listener.c needs of exchange.c.
#pragma once

#include <civetweb.h>

#include "server/http/http.h"

struct HttpExchange {
    struct mg_connection *connection;
    const struct mg_request_info *request;
    bool last;      // the connection closes after this response
    bool body_read; // to its end
    bool client_left;
    int socket; // -1 until http_client_left has looked for it

    Buffer headers;
    const char *id; // may be NULL
    bool events_promised, events_begun, parts_begun;
    double heartbeat_seconds;
    double last_write; // clock_seconds()
};

HttpExchange exchange_begin(struct mg_connection *connection);

// After an early response, lets a client that is still sending finish, so that it reads the
// response and not a reset.
void exchange_linger(HttpExchange *exchange);

void exchange_end(HttpExchange *exchange);
