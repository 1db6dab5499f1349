// The 4-bit float that MXFP4 and NVFP4 share. Its values are 0, 0.5, 1, 1.5, 2, 3, 4 and 6, and
// their negatives. Doubled, they are integers, so a decoder halves its outer scale.
#pragma once

#include "engine/kernel/layout.h"

extern const uint8_t e2m1_levels[16];

#define E2M1_LAYOUT(scale_type, group_size)                                                        \
    {                                                                                              \
        CODES_4, .scale = (scale_type), .group = (group_size), .span = WHOLE_ROW, .zero = 12,      \
                 .top = 24, .levels = e2m1_levels                                                  \
    }

static inline uint32_t e2m1_outer_scale(float scale) {
    return float_to_bits(scale / 2);
}
