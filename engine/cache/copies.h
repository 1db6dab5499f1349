// The copying by which a step takes from the prefix cache, and adds to it.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Some tokens of one page, into another.
typedef struct {
    int from_page, from_token;
    int to_page, to_token;
    int count;
    int shift; // the keys turn on by this many positions
} KvCopy;

typedef struct {
    int from_slot, to_slot;
} StateCopy;

// Made before the forward pass. None reads what another writes.
typedef struct {
    KvCopy *kv;
    size_t kv_count, kv_capacity;
    StateCopy *states;
    size_t state_count, state_capacity;
} Copying;

enum {
    NO_SLOT = -1
};

// Made during the pass: the recurrent state after `position` tokens goes to `slot`.
typedef struct {
    int position;
    int slot;         // NO_SLOT if the model has no such state
    bool is_landmark; // requests are likely to part here, as they are not in the middle of a text
} Snapshot;
