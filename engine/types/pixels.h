// A picture in memory.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    RGB = 3, // bytes a pixel
    RGBA = 4,
};

typedef struct {
    int width, height;
} Extent;

static inline size_t extent_area(Extent extent) {
    return (size_t)extent.width * extent.height;
}

typedef struct {
    Extent extent;
    uint8_t *data; // [height][width][RGB], unless its owner says otherwise; release with free()
} Pixels;
