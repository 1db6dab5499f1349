// Decodes ggml's types of blocks, each to a packed layout that holds it exactly.
#pragma once

#include "engine/load/format/stored.h"

typedef struct {
    const char *name;
    int columns, bytes; // of a block
    void (*decode)(const uint8_t *block, uint8_t *codes, GroupBits *groups);
    Layout layout;
} BlockType;

extern const BlockType ggml_types[];
extern const size_t ggml_type_count;

// By a name such as Q4_K. NULL if there is none.
const BlockType *block_type_find(const char *name);

// StoredMatrix's `decode`, where `details` is a BlockType.
LooseRow blocks_decode(const StoredMatrix *matrix, const RawRow *raw, LooseRow space);
