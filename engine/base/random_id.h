// The bits behind the ids of requests and tool calls.
#pragma once

#include <errno.h>
#include <stdint.h>
#include <sys/random.h>

typedef struct {
    uint64_t bits[2];
} RandomId;

static inline RandomId random_id(void) {
    RandomId id = {0};
    while (getrandom(id.bits, sizeof id.bits, 0) < 0 && errno == EINTR)
        continue;
    return id;
}
