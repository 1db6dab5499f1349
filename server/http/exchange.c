// Responses are framed by hand. CivetWeb's own helpers refuse to follow a "100 Continue", and they
// split each chunk into three packets.
#include "server/http/exchange.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "engine/base/account.h"
#include "engine/base/clock.h"
#include "engine/base/sizes.h"
#include "server/http/peer.h"

enum {
    MAX_BODY_SECONDS = 300,
    MAX_SKIPPED_BODY_BYTES = 1 << 20,
    MAX_COPIED_BODY_BYTES = 64 << 10, // to go in one write with the head
    MAX_UNSENT_BYTES = 32 << 10,
};

HttpExchange exchange_begin(struct mg_connection *connection) {
    return (HttpExchange){
        .connection = connection, .request = mg_get_request_info(connection), .socket = -1};
}

// Parts of a request that CivetWeb could not parse are NULL.
static bool equals(const char *part, const char *text) {
    return part && strcmp(part, text) == 0;
}

static bool is_head(const HttpExchange *exchange) {
    return equals(exchange->request->request_method, "HEAD");
}

// HTTP/1.0, which proxies still speak, has neither chunks nor interim responses.
static bool is_http_1_1(const HttpExchange *exchange) {
    return equals(exchange->request->http_version, "1.1");
}

static bool header_is(const HttpExchange *exchange, const char *name, const char *value) {
    const char *found = mg_get_header(exchange->connection, name);
    return found && strcasecmp(found, value) == 0;
}

const char *http_method(const HttpExchange *exchange) {
    return is_head(exchange) ? "GET" : exchange->request->request_method;
}

const char *http_path(const HttpExchange *exchange) {
    return exchange->request->local_uri ? exchange->request->local_uri : "";
}

const char *http_untidied_path(const HttpExchange *exchange) {
    return exchange->request->local_uri_raw ? exchange->request->local_uri_raw : "";
}

bool http_query(const HttpExchange *exchange, const char *name, char *value, size_t size) {
    const Str query =
        exchange->request->query_string ? str_from(exchange->request->query_string) : STR("");
    const int length = mg_get_var(query.data, query.size, name, value, size);
    value[MAX(length, 0)] = '\0';
    return length != -1;
}

const char *http_client_address(const HttpExchange *exchange) {
    return exchange->request->remote_addr;
}

const char *http_header(const HttpExchange *exchange, const char *name) {
    const char *value = mg_get_header(exchange->connection, name);
    return value ? value : "";
}

static void send_bytes(HttpExchange *exchange, Str bytes) {
    if (!exchange->client_left)
        exchange->client_left =
            (size_t)mg_write(exchange->connection, bytes.data, bytes.size) != bytes.size;
    exchange->last_write = clock_seconds();
}

// 0 for a chunked body.
static size_t declared_size(const HttpExchange *exchange) {
    return exchange->request->content_length > 0 ? (size_t)exchange->request->content_length : 0;
}

BodyResult http_read_body(HttpExchange *exchange, size_t max_size, Buffer *body) {
    const size_t promised = declared_size(exchange);
    if (promised > max_size)
        return BODY_TOO_LARGE;
    if (body->size == 0 && is_http_1_1(exchange) && header_is(exchange, "Expect", "100-continue"))
        send_bytes(exchange, STR("HTTP/1.1 100 Continue\r\n\r\n"));

    char block[16 << 10];
    int size;
    const double deadline = clock_seconds() + MAX_BODY_SECONDS;
    while ((size = mg_read(exchange->connection, block, sizeof block)) > 0 &&
           clock_seconds() < deadline) {
        if (mem_claim((size_t)size, &(Error){{0}}) != STATUS_OK)
            return BODY_REFUSED;
        buffer_append(body, (Str){block, (size_t)size});
        if (body->size > max_size)
            return BODY_TOO_LARGE;
    }
    // A body that stalls ends with 0, just as a complete one does.
    if (size != 0 || body->size < promised) {
        exchange->last = true;
        return BODY_BROKEN;
    }
    exchange->body_read = true;
    return BODY_COMPLETE;
}

bool http_client_left(HttpExchange *exchange) {
    const struct mg_request_info *request = exchange->request;
    if (exchange->client_left)
        return true;
    const bool is_reset =
        exchange->socket < 0 && !peer_find_socket(request->remote_addr, request->remote_port,
                                                  request->server_port, &exchange->socket);
    exchange->client_left = is_reset || peer_has_closed(exchange->socket);
    return exchange->client_left;
}

bool http_client_is_behind(const HttpExchange *exchange) {
    return exchange->events_begun && peer_count_unsent(exchange->socket) > MAX_UNSENT_BYTES;
}

void http_add_header(HttpExchange *exchange, const char *name, const char *value) {
    buffer_printf(&exchange->headers, "%s: ", name);
    for (; *value; value++)
        if (*value >= ' ' && *value <= '~')
            buffer_append_byte(&exchange->headers, *value);
    buffer_append(&exchange->headers, STR("\r\n"));
}

void http_name_response(HttpExchange *exchange, const char *id) {
    exchange->id = id;
}

void http_close_after(HttpExchange *exchange) {
    exchange->last = true;
}

// To reuse a connection CivetWeb reads what is left of the body, however long that takes.
static bool can_reuse_connection(const HttpExchange *exchange) {
    if (exchange->last || !is_http_1_1(exchange))
        return false;
    if (mg_get_header(exchange->connection, "Connection") &&
        !header_is(exchange, "Connection", "keep-alive"))
        return false;
    return exchange->body_read || (exchange->request->content_length <= MAX_SKIPPED_BODY_BYTES &&
                                   !mg_get_header(exchange->connection, "Transfer-Encoding") &&
                                   !mg_get_header(exchange->connection, "Expect"));
}

static void write_head(Buffer *out, HttpExchange *exchange, int code) {
    if (exchange->id)
        http_add_header(exchange, "X-Request-Id", exchange->id);
    exchange->last = !can_reuse_connection(exchange);
    buffer_printf(out, "HTTP/1.1 %d %s\r\n%sConnection: %s\r\n\r\n", code,
                  mg_get_response_code_text(NULL, code), buffer_str(&exchange->headers).data,
                  exchange->last ? "close" : "keep-alive");
}

// Of a 200 whose length is not known.
static void send_open_head(HttpExchange *exchange, const char *content_type) {
    http_add_header(exchange, "Content-Type", content_type);
    if (is_http_1_1(exchange))
        http_add_header(exchange, "Transfer-Encoding", "chunked");
    AUTO(buffer_free) Buffer head = {0};
    write_head(&head, exchange, 200);
    send_bytes(exchange, buffer_str(&head));
}

static void end_chunks(HttpExchange *exchange) {
    if (is_http_1_1(exchange))
        send_bytes(exchange, STR("0\r\n\r\n"));
}

void http_respond_in_part(HttpExchange *exchange, const char *content_type, Str part) {
    if (!exchange->parts_begun)
        send_open_head(exchange, content_type);
    exchange->parts_begun = true;
    const bool chunked = is_http_1_1(exchange) && part.size > 0; // an empty chunk is the last
    char size[24];
    snprintf(size, sizeof size, "%zx\r\n", part.size);
    if (chunked)
        send_bytes(exchange, str_from(size));
    send_bytes(exchange, part);
    if (chunked)
        send_bytes(exchange, STR("\r\n"));
}

void http_respond(HttpExchange *exchange, int code, const char *content_type, Str body) {
    if (exchange->parts_begun) {
        assert(code == 200);
        http_respond_in_part(exchange, content_type, body);
        end_chunks(exchange);
        return;
    }
    http_add_header(exchange, "Content-Type", content_type);
    buffer_printf(&exchange->headers, "Content-Length: %zu\r\n", body.size);
    AUTO(buffer_free) Buffer response = {0};
    write_head(&response, exchange, code);
    const size_t size = is_head(exchange) ? 0 : body.size,
                 copied = MIN(size, MAX_COPIED_BODY_BYTES);
    buffer_append(&response, str_slice(body, 0, copied));
    send_bytes(exchange, buffer_str(&response));
    if (copied < size)
        send_bytes(exchange, str_slice(body, copied, size));
}

void http_begin_events(HttpExchange *exchange) {
    exchange->events_promised = true;
    exchange->last_write = clock_seconds();
}

static void send_events_head(HttpExchange *exchange) {
    http_add_header(exchange, "Cache-Control", "no-cache");
    http_add_header(exchange, "X-Accel-Buffering", "no");
    send_open_head(exchange, "text/event-stream; charset=utf-8");
    exchange->events_begun = true;
}

bool http_events_begun(const HttpExchange *exchange) {
    return exchange->events_begun;
}

// A line and the blank line that ends an event, as one chunk in one write.
static void send_field(HttpExchange *exchange, Str name, Str value) {
    if (!exchange->events_begun)
        send_events_head(exchange);
    const bool chunked = is_http_1_1(exchange);
    AUTO(buffer_free) Buffer frame = {0};
    if (chunked)
        buffer_printf(&frame, "%zx\r\n", name.size + value.size + 2);
    buffer_append(&frame, name);
    buffer_append(&frame, value);
    buffer_append(&frame, chunked ? STR("\n\n\r\n") : STR("\n\n"));
    send_bytes(exchange, buffer_str(&frame));
}

void http_send_event(HttpExchange *exchange, Str data) {
    send_field(exchange, STR("data: "), data);
}

void http_send_named_event(HttpExchange *exchange, const char *name, Str data) {
    AUTO(buffer_free) Buffer opening = {0};
    buffer_printf(&opening, "event: %s\ndata: ", name);
    send_field(exchange, buffer_str(&opening), data);
}

bool http_heartbeat_is_due(const HttpExchange *exchange) {
    return exchange->events_promised && exchange->heartbeat_seconds > 0 &&
           clock_seconds() - exchange->last_write >= exchange->heartbeat_seconds;
}

void http_heartbeat(HttpExchange *exchange) {
    if (http_heartbeat_is_due(exchange))
        send_field(exchange, STR(": "), STR("working"));
}

void http_end_events(HttpExchange *exchange) {
    end_chunks(exchange);
}

void exchange_linger(HttpExchange *exchange) {
    const bool has_body =
        declared_size(exchange) > 0 || *http_header(exchange, "Transfer-Encoding");
    if (exchange->last && has_body && !exchange->body_read && !http_client_left(exchange))
        peer_linger(exchange->socket);
}

void exchange_end(HttpExchange *exchange) {
    if (exchange->last || exchange->client_left)
        mg_disable_connection_keep_alive(exchange->connection);
    buffer_free(&exchange->headers);
}
