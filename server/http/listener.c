// Starts CivetWeb, and takes every request from it before its own routing, which matches loosely
// and can serve files.
#include <errno.h>
#include <netdb.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "engine/base/memory.h"
#include "server/http/exchange.h"
#include "server/http/peer.h"

enum {
    CROWD = 16,                    // connections
    STACK_MARGIN_BYTES = 1024,     // for the rest of a frame, and a system call
    HANDLER_STACK_BYTES = 2 << 20, // hundreds of them count against `ulimit -v`
};

struct HttpServer {
    struct mg_context *civetweb;
    HttpHandlers handlers;
    HttpOptions options;
    atomic_int connections; // that hold a thread
    char *url;
};

static HttpServer *server_of(const struct mg_connection *connection) {
    return mg_get_user_data(mg_get_context(connection));
}

static const HttpHandlers *handlers_of(const struct mg_connection *connection) {
    return &server_of(connection)->handlers;
}

// Of the connection that this thread of CivetWeb's serves, or -1 until a request has looked it up.
static _Thread_local int client_socket;

static int on_connect(const struct mg_connection *connection, void **data) {
    (void)data;
    client_socket = -1;
    server_of(connection)->connections++;
    return 0;
}

// Gives Linux the pages of the calling thread's stack that only deeper calls have used.
static void trim_stack(void) {
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes) != 0)
        return;
    void *low;
    size_t size;
    pthread_attr_getstack(&attributes, &low, &size);
    pthread_attr_destroy(&attributes);
    const size_t unused = (char *)__builtin_frame_address(0) - (char *)low - STACK_MARGIN_BYTES;
    madvise(low, unused - unused % getpagesize(), MADV_DONTNEED);
}

// To trim interrupts every core, so only the threads that a crowd has woken do it.
static void on_disconnect(const struct mg_connection *connection) {
    if (server_of(connection)->connections-- > CROWD)
        trim_stack();
}

static void *run_handler(void *argument) {
    HttpExchange *exchange = argument;
    const HttpHandlers *handlers = handlers_of(exchange->connection);
    handlers->handle(handlers->context, exchange);
    return NULL;
}

// CivetWeb's workers have 100 KiB of stack, fixed when it is built. A chat template needs 1 MiB.
static bool run_handler_on_large_stack(HttpExchange *exchange) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, HANDLER_STACK_BYTES);
    pthread_t thread;
    const bool started = pthread_create(&thread, &attributes, run_handler, exchange) == 0;
    pthread_attr_destroy(&attributes);
    if (started)
        pthread_join(thread, NULL);
    return started;
}

static void refuse(HttpExchange *exchange, int code, const char *message) {
    exchange->last = true;
    handlers_of(exchange->connection)->refuse(exchange, code, message);
}

static int on_request(struct mg_connection *connection) {
    HttpExchange exchange = exchange_begin(connection);
    const HttpServer *server = server_of(connection);
    exchange.socket = client_socket;
    exchange.heartbeat_seconds = server->options.heartbeat_seconds;
    exchange.last = server->connections > server->options.max_connections - HTTP_SPARE_CONNECTIONS;
    // CivetWeb drops headers past its limit, and Content-Length may be among them.
    if (exchange.request->num_headers >= MG_MAX_HEADERS)
        refuse(&exchange, 431, "the request has too many headers; send fewer");
    else if (!run_handler_on_large_stack(&exchange))
        refuse(&exchange, 503, "the server cannot start another thread; try again later");
    if (server->connections <= server->options.max_connections - HTTP_SPARE_CONNECTIONS / 2)
        exchange_linger(&exchange);
    client_socket = exchange.socket;
    exchange_end(&exchange);
    return 1; // handled
}

// Only what CivetWeb cannot parse gets here. That is the client's fault, whatever `code` says.
static int on_malformed_request(struct mg_connection *connection, int code, const char *problem) {
    Error error;
    error_set(&error, "not a valid request (%s); send plain HTTP/1.1", problem);
    HttpExchange exchange = exchange_begin(connection);
    refuse(&exchange, code < 500 ? code : 400, error.message);
    exchange_end(&exchange);
    return 0; // handled
}

typedef struct {
    struct sockaddr_storage socket;
    socklen_t size;
    char host[NI_MAXHOST + 2]; // numeric, and in brackets if IPv6
} Address;

// Prefers IPv4, which every build of CivetWeb has.
static Status resolve(const char *host, int port, Address *address, Error *error) {
    char service[NI_MAXSERV];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo *found;
    const int problem =
        getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (problem != 0)
        return FAIL(error, STATUS_INVALID,
                    "cannot resolve the host '%s' (%s); give --host an address of this machine",
                    host, gai_strerror(problem));

    const struct addrinfo *best = found;
    for (const struct addrinfo *other = found->ai_next; other; other = other->ai_next)
        if (best->ai_family != AF_INET && other->ai_family == AF_INET)
            best = other;
    address->size = best->ai_addrlen;
    memcpy(&address->socket, best->ai_addr, best->ai_addrlen);
    char numeric[NI_MAXHOST] = "";
    getnameinfo(best->ai_addr, best->ai_addrlen, numeric, sizeof numeric, NULL, 0, NI_NUMERICHOST);
    snprintf(address->host, sizeof address->host, best->ai_family == AF_INET ? "%s" : "[%s]",
             numeric);
    freeaddrinfo(found);
    return STATUS_OK;
}

// CivetWeb does not say why it could not start, so this tries the address again.
static Status explain_failed_start(const Address *address, int port, Error *error) {
    const int probe = socket(address->socket.ss_family, SOCK_STREAM, 0);
    const bool bound = probe >= 0 &&
                       setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
                       bind(probe, (const struct sockaddr *)&address->socket, address->size) == 0;
    const int cause = errno;
    if (probe >= 0)
        close(probe);

    if (bound)
        return FAIL(error, STATUS_IO,
                    "cannot start the HTTP server; check the limits on threads and memory");
    if (cause == EADDRINUSE)
        return FAIL(error, STATUS_IO,
                    "port %d is already in use on %s; stop the program that holds it, or choose "
                    "another with --port",
                    port, address->host);
    return FAIL(
        error, STATUS_IO, "cannot listen on %s:%d (%s); %s", address->host, port, strerror(cause),
        cause == EACCES ? "choose a --port above 1023" : "give --host an address of this machine");
}

static struct mg_context *start_civetweb(HttpServer *server, const Address *address, int port) {
    char endpoint[sizeof address->host + 16], threads[16];
    snprintf(endpoint, sizeof endpoint, "%s:%d", address->host, port);
    snprintf(threads, sizeof threads, "%d", server->options.max_connections);
    // clang-format off
    const char *options[] = {
        "listening_ports", endpoint,
        "num_threads", threads,
        "listen_backlog", "1024",
        "tcp_nodelay", "1", // "yes" is accepted, and means no
        "enable_keep_alive", "yes",
        "keep_alive_timeout_ms", "5000",
        "request_timeout_ms", "30000", // for one read or write
        NULL,
    };
    // clang-format on
    const struct mg_callbacks callbacks = {
        .begin_request = on_request,
        .http_error = on_malformed_request,
        .init_connection = on_connect,
        .connection_close = on_disconnect,
    };
    return mg_start(&callbacks, server, options);
}

// The usual soft limit is 1,024, for the sake of select(), which CivetWeb does not use.
static void allow_many_sockets(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

Status http_listen(HttpOptions options, HttpHandlers handlers, HttpServer **server, Error *error) {
    *server = NULL;
    Address address;
    const int port = options.port;
    TRY(resolve(options.host, port, &address, error));
    if (address.socket.ss_family == AF_INET6 && !mg_check_feature(MG_FEATURES_IPV6))
        return FAIL(error, STATUS_UNSUPPORTED,
                    "cannot listen on %s, as this system's CivetWeb was built without IPv6; give "
                    "--host an IPv4 address, or install a CivetWeb that has IPv6",
                    address.host);

    allow_many_sockets();
    mg_init_library(0);
    *server = mem_alloc(1, sizeof **server);
    (*server)->handlers = handlers;
    (*server)->options = options;
    (*server)->civetweb = start_civetweb(*server, &address, port);
    struct mg_server_port bound;
    if (mg_get_server_ports((*server)->civetweb, 1, &bound) != 1) {
        http_close(server);
        return explain_failed_start(&address, port, error);
    }
    (*server)->options.port = bound.port;
    (*server)->url = mem_format("http://%s:%d", address.host, bound.port);
    return STATUS_OK;
}

void http_close(HttpServer **server) {
    if (!*server)
        return;
    if ((*server)->url) // or else CivetWeb's threads sleep on for up to two seconds
        peer_stop_reading((*server)->options.port);
    mg_stop((*server)->civetweb);
    mg_exit_library();
    free((*server)->url);
    free(*server);
    *server = NULL;
}

const char *http_url(const HttpServer *server) {
    return server->url;
}
