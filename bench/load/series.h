// Repeated measurements of one thing. A zeroed Series is empty and ready.
#pragma once

#include <stddef.h>

typedef struct {
    double *values;
    size_t count, capacity;
} Series;

// Ignores NaN, which stands for a figure that could not be measured.
void series_add(Series *series, double value);
void series_free(Series *series);

// Interpolates between neighbours, as NumPy does. NaN if the series is empty.
double series_percentile(const Series *series, double percent);

static inline double series_median(const Series *series) {
    return series_percentile(series, 50);
}
