// What a checkpoint's quantization config says that its tensors cannot. Its lists of modules are
// not read: real ones disagree with the files.
#pragma once

#include <stdbool.h>

#include "engine/base/status.h"

enum {
    MAX_SCHEME_SIZES = 8
};

// A zeroed Scheme is that of a checkpoint with no such config.
typedef struct {
    // The sizes of groups and blocks that it names, with WHOLE_ROW for a scale for each channel.
    int sizes[MAX_SCHEME_SIZES], size_count;
    int bits; // of the widest weights that it names, or 0; only for a plan without the tensors
    bool is_present, is_awq;
    bool is_asymmetric;  // all integer weights have zero points
    bool zeros_as_given; // GPTQ's second version
} Scheme;

// Refuses a method, version or transform that is not implemented. `overrides` is as for
// config_read.
Status scheme_read(const char *model, const char *overrides, Scheme *scheme, Error *error);
