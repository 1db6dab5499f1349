#include "bench/load/series.h"

#include <math.h>
#include <stdlib.h>

#include "engine/base/median.h"
#include "engine/base/memory.h"

void series_add(Series *series, double value) {
    if (isnan(value))
        return;
    ARRAY_PUSH(series->values, series->count, series->capacity, value);
}

void series_free(Series *series) {
    free(series->values);
    *series = (Series){0};
}

double series_percentile(const Series *series, double percent) {
    if (series->count == 0)
        return NAN;
    AUTO_FREE double *sorted = mem_copy(series->values, series->count, sizeof *sorted);
    qsort(sorted, series->count, sizeof *sorted, compare_doubles);
    const double rank = percent / 100 * (double)(series->count - 1);
    const double below = sorted[(size_t)rank], above = sorted[(size_t)ceil(rank)];
    return below + (above - below) * (rank - floor(rank));
}
