// Which addresses a client's URL may lead to.
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

// False for loopback, private, link-local, multicast and reserved addresses, also where an IPv6
// address wraps one, and for every family but IPv4 and IPv6.
bool address_is_public(const struct sockaddr *address);
