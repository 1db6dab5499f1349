// What a checkpoint's quantization config says that its tensors cannot. Its lists of modules are
// not read: real ones disagree with the files.
#pragma once

#include <stdbool.h>

enum {
    MAX_SCHEME_SIZES = 8
};

// Which modules with groups have a g_idx in activation order.
typedef enum {
    ACT_ORDER_NONE,
    ACT_ORDER_SOME,
    ACT_ORDER_ALL,
} ActOrder;

// A zeroed Scheme is that of a checkpoint with no such config.
typedef struct {
    // The sizes of groups and blocks that it names, with WHOLE_ROW for a scale for each channel.
    int sizes[MAX_SCHEME_SIZES], size_count;
    int bits; // of the widest weights that it names, or 0; only for a plan without the tensors
    unsigned widths; // bit N is set if it names weights of N bits, up to 8
    ActOrder act_order;
    bool is_present, is_awq;
    bool is_asymmetric;  // all integer weights have zero points
    bool zeros_as_given; // GPTQ's second version
} Scheme;
