// An HTTP/1.1 server over CivetWeb, which stays behind this header. It knows nothing of the API.
#pragma once

#include "engine/base/str.h"

typedef struct HttpServer HttpServer;

// One request and its response. Only the handler that was given it may use it.
typedef struct HttpExchange HttpExchange;

enum {
    HTTP_SPARE_CONNECTIONS = 64 // the last ones are not kept alive, so that probes get through
};

typedef struct {
    const char *host;        // a name or an address
    int port;                // 0 takes a free one
    int max_connections;     // each holds a thread, even when idle; further ones wait
    float heartbeat_seconds; // 0 sends none
} HttpOptions;

typedef struct {
    // Answers a request. Runs on a thread of its own, with 2 MiB of stack.
    void (*handle)(void *context, HttpExchange *exchange);

    // Answers, with the status `code`, what cannot be given to `handle`. Has little stack.
    void (*refuse)(HttpExchange *exchange, int code, const char *message);

    void *context;
} HttpHandlers;

Status http_listen(HttpOptions options, HttpHandlers handlers, HttpServer **server, Error *error);

// Makes every read and write fail, and waits for the handlers.
void http_close(HttpServer **server);

// Such as http://127.0.0.1:8000
const char *http_url(const HttpServer *server);

// The request

// HEAD is reported as GET, and its response is sent without the body.
const char *http_method(const HttpExchange *exchange);
const char *http_path(const HttpExchange *exchange);
const char *http_client_address(const HttpExchange *exchange);

// http_path is without doubled slashes and segments of dots. This is only unescaped.
const char *http_untidied_path(const HttpExchange *exchange);

// Copies a parameter of the query. False if it is absent; one that does not fit is empty.
bool http_query(const HttpExchange *exchange, const char *name, char *value, size_t size);

// Empty if the request lacks it.
const char *http_header(const HttpExchange *exchange, const char *name);

typedef enum {
    BODY_COMPLETE,
    BODY_TOO_LARGE,
    BODY_BROKEN,  // cut short, stalled or badly chunked
    BODY_REFUSED, // by the thread's account
} BodyResult;

// Claims the bytes as they arrive, so to declare a large body and stall holds no memory.
// After BODY_TOO_LARGE, a call with a larger `max_size` goes on from there.
BodyResult http_read_body(HttpExchange *exchange, size_t max_size, Buffer *body);

// True once a write has failed, or the client has closed its side. Does not wait.
bool http_client_left(HttpExchange *exchange);

// Whether the client has stopped reading its event stream. Linux would take megabytes before a
// write waited. Call it after http_client_left.
bool http_client_is_behind(const HttpExchange *exchange);

// The response: either one http_respond, or an event stream. A failed write is not reported here,
// but by http_client_left.

// `name` is our own text. `value` may be the client's: all but printable ASCII is left out.
void http_add_header(HttpExchange *exchange, const char *name, const char *value);

// Borrows `id`, and sends what it then holds as the response's X-Request-Id.
void http_name_response(HttpExchange *exchange, const char *id);

// Closes the connection after the response, with the body unread.
void http_close_after(HttpExchange *exchange);

void http_respond(HttpExchange *exchange, int code, const char *content_type, Str body);

// Sends the start of a 200's body, or more of it, so that a large one is never whole in memory.
// http_respond sends the rest.
void http_respond_in_part(HttpExchange *exchange, const char *content_type, Str part);

// Promises a stream of server-sent events, which the handler must end. It begins with its first
// event or heartbeat, and until then http_respond may still take its place.
void http_begin_events(HttpExchange *exchange);
void http_end_events(HttpExchange *exchange);
bool http_events_begun(const HttpExchange *exchange);

// `data` is one line.
void http_send_event(HttpExchange *exchange, Str data);
void http_send_named_event(HttpExchange *exchange, const char *name, Str data);

// Sends a comment if an event stream has been silent for long; otherwise does nothing.
void http_heartbeat(HttpExchange *exchange);
bool http_heartbeat_is_due(const HttpExchange *exchange);
