#include "server/http/peer.h"

#include <limits.h>
#include <linux/sockios.h>
#include <netdb.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "engine/base/clock.h"

enum {
    // Linux hands out the lowest free descriptor, so ours are far below this.
    DESCRIPTORS_SEARCHED = 1 << 14,

    LINGER_SECONDS = 10,
    LINGER_SILENCE_MS = 2000,
};

typedef struct {
    char host[NI_MAXHOST];
    long port;
} Endpoint;

static bool read_endpoint(int socket, bool remote, Endpoint *endpoint) {
    struct sockaddr_storage storage;
    struct sockaddr *address = (struct sockaddr *)&storage;
    socklen_t size = sizeof storage;
    char port[NI_MAXSERV];
    if ((remote ? getpeername(socket, address, &size) : getsockname(socket, address, &size)) != 0 ||
        getnameinfo(address, size, endpoint->host, sizeof endpoint->host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return false;
    endpoint->port = strtol(port, NULL, 10);
    return true;
}

int peer_find_socket(const char *host, int port, int local_port) {
    for (int socket = 0; socket < DESCRIPTORS_SEARCHED; socket++) {
        Endpoint remote, local;
        if (read_endpoint(socket, true, &remote) && remote.port == port &&
            strcmp(remote.host, host) == 0 && read_endpoint(socket, false, &local) &&
            local.port == local_port)
            return socket;
    }
    return -1;
}

void peer_stop_reading(int local_port) {
    for (int socket = 0; socket < DESCRIPTORS_SEARCHED; socket++) {
        Endpoint local;
        if (read_endpoint(socket, false, &local) && local.port == local_port)
            shutdown(socket, SHUT_RD);
    }
}

void peer_linger(int socket) {
    shutdown(socket, SHUT_WR);
    struct pollfd watch = {.fd = socket, .events = POLLIN};
    const double deadline = clock_seconds() + LINGER_SECONDS;
    // With MSG_TRUNC, TCP discards the bytes and needs no buffer.
    while (clock_seconds() < deadline && poll(&watch, 1, LINGER_SILENCE_MS) > 0 &&
           recv(socket, NULL, INT_MAX, MSG_TRUNC | MSG_DONTWAIT) > 0)
        continue;
}

bool peer_has_closed(int socket) {
    struct pollfd watch = {.fd = socket, .events = POLLRDHUP};
    return poll(&watch, 1, 0) > 0;
}

int peer_count_unsent(int socket) {
    int bytes = 0;
    ioctl(socket, SIOCOUTQNSD, &bytes);
    return bytes;
}
