// The options that change a model's numbers.
#pragma once

#include "engine/kernel/kv_page.h"
#include "engine/types/options.h"

typedef struct {
    bool exact;         // no matmul rounds its input
    Quantization ffn;   // routed and dense feed-forward matrices
    Quantization dense; // the mixers' projections, and the head
    KvType kv;
    unsigned offload; // a set of OffloadPart; those are in BF16 on the device
} Precision;
