// Moves what sequences remember: within a replica, and to and from an order that is the same under
// every placement.
#pragma once

#include "engine/model/replica.h"

// Runs on the replica's threads, each of which writes only its own node's memory.
void transfer_copy(const Replica *replica, const Copying *copying);

typedef enum {
    TRANSFER_OUT, // of the replica
    TRANSFER_IN,
} Direction;

// `rows` is [token][attention layer][KV head][key, value], each a raw row as in kv_page.h.
// `pages` are those of the whole text.
size_t transfer_token_bytes(const Replica *replica);
void transfer_kv(const Replica *replica, Direction direction, const int *pages, Range tokens,
                 char *rows);

// `floats` has, for each delta layer, the state [value_heads][key_size][value_size] and then the
// convolution's window [conv_taps - 1][delta_qkv_width].
size_t transfer_state_bytes(const Replica *replica);
void transfer_state(const Replica *replica, Direction direction, int slot, float *floats);
