#include "bench/suite/search.h"

#include <math.h>

#include "engine/base/sizes.h"

enum {
    PRECISION = 20,     // the answer may be short by one part in so many
    MOST_GROWTH = 4,    // since a load far past the answer is the dearest of all
    INTERPOLATIONS = 3, // after which the curve is taken to have a cliff, and is bisected
};

// Of the probes with fewer streams than `below`.
static int find_most_kept(const Search *search, double below) {
    const Probe *probes = search->probes;
    int most = -1;
    for (int i = 0; i < search->count; i++)
        if (probes[i].seconds <= search->bound && probes[i].streams < below &&
            (most < 0 || probes[i].streams > probes[most].streams))
            most = i;
    return most;
}

Bracket search_bracket(const Search *search) {
    const Probe *probes = search->probes;
    Bracket bracket = {find_most_kept(search, INFINITY), -1};
    for (int i = 0; i < search->count; i++)
        if ((bracket.kept < 0 || probes[i].streams > probes[bracket.kept].streams) &&
            (bracket.missed < 0 || probes[i].streams < probes[bracket.missed].streams))
            bracket.missed = i;
    return bracket;
}

// Where the line through two probes meets the bound.
static double crossing(Probe low, Probe high, double bound) {
    const double slope = (high.seconds - low.seconds) / (high.streams - low.streams);
    return slope > 0 ? low.streams + (bound - low.seconds) / slope : INFINITY;
}

static double extrapolate(const Search *search, Probe kept) {
    const int before = find_most_kept(search, kept.streams);
    const Probe low = before >= 0 ? search->probes[before] : (Probe){0, 0};
    return fmin(crossing(low, kept, search->bound), MOST_GROWTH * kept.streams);
}

static double interpolate(const Search *search, Probe kept, Probe missed) {
    int first_miss = 0;
    while (search->probes[first_miss].seconds <= search->bound)
        first_miss++;
    return isfinite(missed.seconds) && search->count - first_miss <= INTERPOLATIONS + 1
               ? crossing(kept, missed, search->bound)
               : sqrt((double)kept.streams * missed.streams);
}

int search_next(const Search *search) {
    const Bracket bracket = search_bracket(search);
    if (bracket.kept < 0)
        return bracket.missed < 0 || search->probes[bracket.missed].streams > 1;
    const Probe kept = search->probes[bracket.kept];
    const int step = MAX(1, kept.streams / PRECISION);
    if (kept.streams >= search->most_streams)
        return 0;
    if (bracket.missed < 0)
        return (int)fmin(fmax(extrapolate(search, kept), kept.streams + step),
                         search->most_streams);
    const Probe missed = search->probes[bracket.missed];
    if (missed.streams <= kept.streams + step)
        return 0;
    const double guess = fmin(interpolate(search, kept, missed), missed.streams - step);
    return (int)fmin(fmax(guess, kept.streams + step), search->most_streams);
}
