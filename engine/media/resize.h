// Brings an image to a size that the tower takes, as the model's own processor does.
#pragma once

#include "engine/base/json.h"
#include "engine/types/pixels.h"

enum {
    MAX_PIXELS = 1 << 26,       // of any image, before or after it is resized
    UNREACHED_PIXELS = 1 << 30, // stands for any larger count, which has the same effect
};

typedef struct {
    int step; // both sides become multiples of this
    int min_pixels, max_pixels;
} SizeRule;

// Takes the limits that an object has, as an image processor's settings spell them: min_pixels and
// max_pixels, or size.shortest_edge and size.longest_edge, which count pixels too. If it has one
// alone, the other gives way to it.
Status size_rule_read(const Json *settings, SizeRule *rule, Error *error);

SizeRule size_rule_no_larger(SizeRule rule, int most_pixels);

// Refuses a sliver, as resize_choose does.
Status resize_check_shape(Extent extent, Error *error);

// The nearest such size, with about the same shape.
Status resize_choose(Extent extent, SizeRule rule, Extent *chosen, Error *error);

// Rounding may pass max_pixels, but resize_choose gives no more squares of `step` than this.
int resize_most_squares(SizeRule rule);

// With Pillow's antialiased bicubic filter, in its fixed point. The width goes first, as in
// transformers.
void resize(Pixels *pixels, Extent extent);
