#include "server/http/peer.h"

#include <dirent.h>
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
    LINGER_SECONDS = 10,
    LINGER_SILENCE_MS = 2000,
};

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} Address;

// 0 for a socket that is not of the Internet.
static int port_of(const Address *address) {
    const sa_family_t family = address->any.sa_family;
    return ntohs(family == AF_INET    ? address->v4.sin_port
                 : family == AF_INET6 ? address->v6.sin6_port
                                      : 0);
}

// The next of the listed descriptors that is a socket of `local_port`, or -1.
static int next_socket(DIR *descriptors, int local_port) {
    for (const struct dirent *entry; (entry = readdir(descriptors));) {
        const int socket = entry->d_name[0] == '.' ? -1 : (int)strtol(entry->d_name, NULL, 10);
        Address local = {0};
        if (getsockname(socket, &local.any, &(socklen_t){sizeof local}) == 0 &&
            port_of(&local) == local_port)
            return socket;
    }
    return -1;
}

static bool is_connected_to(int socket, const char *host, int port) {
    Address remote = {0};
    socklen_t size = sizeof remote;
    char name[NI_MAXHOST];
    return getpeername(socket, &remote.any, &size) == 0 && port_of(&remote) == port &&
           getnameinfo(&remote.any, size, name, sizeof name, NULL, 0, NI_NUMERICHOST) == 0 &&
           strcmp(name, host) == 0;
}

bool peer_find_socket(const char *host, int port, int local_port, int *socket) {
    DIR *descriptors = opendir("/proc/self/fd");
    if (!descriptors)
        return true;
    do
        *socket = next_socket(descriptors, local_port);
    while (*socket >= 0 && !is_connected_to(*socket, host, port));
    closedir(descriptors);
    return *socket >= 0;
}

void peer_stop_reading(int local_port) {
    DIR *descriptors = opendir("/proc/self/fd");
    if (!descriptors)
        return;
    for (int socket; (socket = next_socket(descriptors, local_port)) >= 0;)
        shutdown(socket, SHUT_RD);
    closedir(descriptors);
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
