#include "bench/load/arrivals.h"

#include <float.h>
#include <math.h>

// Above 0, and up to 1.
static double draw_positive(Random *random) {
    return 1 - random_unit(random);
}

// Box and Muller's method.
static double draw_normal(Random *random) {
    const double radius = sqrt(-2 * log(draw_positive(random)));
    return radius * cos(2 * M_PI * random_unit(random));
}

// Marsaglia and Tsang's method, with a scale of 1. It needs a shape of at least 1, so a smaller one
// is drawn as the next, times a power of a uniform number.
static double draw_gamma(Random *random, double shape) {
    const double factor = shape < 1 ? pow(draw_positive(random), 1 / shape) : 1;
    const double d = shape + (shape < 1) - 1.0 / 3;
    for (;;) {
        const double x = draw_normal(random), v = pow(1 + x / sqrt(9 * d), 3);
        if (v > 0 && log(draw_positive(random)) < x * x / 2 + d * (1 - v + log(v)))
            return fmax(factor * d * v, DBL_MIN);
    }
}

void arrivals_draw(Random *random, double rate, double burstiness, int count, double *times) {
    double total = 0;
    for (int i = 0; i < count; i++)
        times[i] = total += isinf(burstiness) ? 1 : draw_gamma(random, burstiness);
    for (int i = 0; i < count; i++)
        times[i] = times[i] / total * count / rate;
}
