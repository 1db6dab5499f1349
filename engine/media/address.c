#include "engine/media/address.h"

#include <netinet/in.h>

#include "engine/base/sizes.h"

typedef struct {
    int bits;
    uint8_t prefix[12];
} Network;

static bool is_in(const uint8_t *address, Network network) {
    for (int bit = 0; bit < network.bits; bit++)
        if ((address[bit / 8] ^ network.prefix[bit / 8]) & 0x80 >> bit % 8)
            return false;
    return true;
}

static bool ipv4_is_public(const uint8_t *address) {
    static const Network special[] = {
        {8, {0}},                 // this host
        {8, {10}},                // private
        {10, {100, 64}},          // carriers' NAT
        {8, {127}},               // loopback
        {32, {168, 63, 129, 16}}, // the host of an Azure machine
        {16, {169, 254}},         // link-local
        {12, {172, 16}},          // private
        {24, {192, 0, 0}},        // protocols
        {24, {192, 0, 2}},        // documentation
        {24, {192, 88, 99}},      // 6to4 relays
        {16, {192, 168}},         // private
        {15, {198, 18}},          // benchmarks
        {24, {198, 51, 100}},     // documentation
        {24, {203, 0, 113}},      // documentation
        {3, {224}},               // multicast, reserved and broadcast
    };
    for (size_t i = 0; i < COUNT_OF(special); i++)
        if (is_in(address, special[i]))
            return false;
    return true;
}

static bool ipv6_is_public(const uint8_t *address) {
    // An IPv4 address follows each of these.
    static const Network wrappers[] = {
        {96, {[10] = 0xFF, 0xFF}},   // mapped
        {96, {0, 0x64, 0xFF, 0x9B}}, // NAT64
        {16, {0x20, 0x02}},          // 6to4
    };
    static const Network global = {3, {0x20}}, protocols = {23, {0x20, 0x01}};
    static const Network documentation[] = {{32, {0x20, 0x01, 0x0D, 0xB8}}, {20, {0x3F, 0xFF}}};
    for (size_t i = 0; i < COUNT_OF(wrappers); i++)
        if (is_in(address, wrappers[i]))
            return ipv4_is_public(address + wrappers[i].bits / 8);
    return is_in(address, global) && !is_in(address, protocols) &&
           !is_in(address, documentation[0]) && !is_in(address, documentation[1]);
}

bool address_is_public(const struct sockaddr *address) {
    if (address->sa_family == AF_INET)
        return ipv4_is_public((const uint8_t *)&((const struct sockaddr_in *)address)->sin_addr);
    return address->sa_family == AF_INET6 &&
           ipv6_is_public(((const struct sockaddr_in6 *)address)->sin6_addr.s6_addr);
}
