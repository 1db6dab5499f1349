// Sets of addresses.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uintptr_t begin, end;
} Interval;

static inline Interval interval_of(const void *start, size_t bytes) {
    return (Interval){(uintptr_t)start, (uintptr_t)start + bytes};
}

static inline size_t interval_size(Interval interval) {
    return interval.end - interval.begin;
}

// A zeroed set is empty.
typedef struct {
    Interval *items; // in order, and apart
    size_t count, capacity;
    size_t size; // of all together
} IntervalSet;

void intervals_add(IntervalSet *set, Interval interval);
void intervals_free(IntervalSet *set);

static inline void intervals_clear(IntervalSet *set) {
    set->count = set->size = 0;
}

// The first stretch of `interval` that the set lacks. It is empty if there is none.
Interval intervals_first_gap(const IntervalSet *set, Interval interval);

// How much of `interval` the set lacks.
size_t intervals_lacking(const IntervalSet *set, Interval interval);
