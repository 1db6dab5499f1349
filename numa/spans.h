// Sets of addresses.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uintptr_t begin, end;
} Span;

static inline Span span_of(const void *start, size_t bytes) {
    return (Span){(uintptr_t)start, (uintptr_t)start + bytes};
}

static inline size_t span_size(Span span) {
    return span.end - span.begin;
}

// A zeroed set is empty.
typedef struct {
    Span *items; // in order, and apart
    size_t count, capacity;
    size_t size; // of all together
} SpanSet;

void spans_add(SpanSet *set, Span span);
void spans_free(SpanSet *set);

static inline void spans_clear(SpanSet *set) {
    set->count = set->size = 0;
}

// The first stretch of `span` that the set lacks. It is empty if there is none.
Span spans_first_gap(const SpanSet *set, Span span);

// How much of `span` the set lacks.
size_t spans_lacking(const SpanSet *set, Span span);
