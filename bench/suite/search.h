// Chooses how many streams to try next, to find the most that keep a bound on the time of a token.
// Pure arithmetic.
#pragma once

typedef struct {
    int streams;
    double seconds; // of a token; infinite if so many streams could not decode together
} Probe;

typedef struct {
    double bound; // seconds
    int most_streams;
    const Probe *probes; // in the order of their measuring
    int count;
} Search;

// Indices of probes, or -1.
typedef struct {
    int kept;   // has the most streams of those that keep the bound
    int missed; // has the fewest of those with more
} Bracket;

Bracket search_bracket(const Search *search);

// 0 once the answer is known: exactly below 40 streams, and to within 5% from there on.
int search_next(const Search *search);
