// Tells that a client has gone without writing to it. CivetWeb has no call for that, and does not
// reveal its sockets, so they are looked up among the open descriptors.
#pragma once

#include <stdbool.h>

// Finds the connection from the numeric address `host` and `port` to `local_port`. False if it has
// been reset. If the descriptors cannot be listed, as when none is free, `*socket` is untouched.
bool peer_find_socket(const char *host, int port, int local_port, int *socket);

// Stops the listener and the connections of `local_port` from reading, which wakes their threads.
void peer_stop_reading(int local_port);

// A peer that has only shut down its sending side looks the same.
bool peer_has_closed(int socket);

// The bytes that have been written to the socket and are still waiting to be sent.
int peer_count_unsent(int socket);

// Ends our side, and discards what the peer sends until it closes, pauses or has had a few seconds.
void peer_linger(int socket);
