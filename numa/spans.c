#include "numa/spans.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "engine/base/sizes.h"

// The index of the first item that ends at or after `address`.
static size_t find(const SpanSet *set, uintptr_t address) {
    size_t low = 0, high = set->count;
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (set->items[middle].end < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void spans_add(SpanSet *set, Span span) {
    if (span.begin >= span.end)
        return;
    const size_t first = find(set, span.begin);
    size_t end = first;
    for (; end < set->count && set->items[end].begin <= span.end; end++) {
        const Span joined = set->items[end];
        span = (Span){MIN(span.begin, joined.begin), MAX(span.end, joined.end)};
        set->size -= span_size(joined);
    }
    set->items = mem_grow(set->items, &set->capacity, set->count + 1, sizeof span);
    memmove(&set->items[first + 1], &set->items[end], (set->count - end) * sizeof span);
    set->items[first] = span;
    set->count += first + 1 - end;
    set->size += span_size(span);
}

void spans_free(SpanSet *set) {
    free(set->items);
    *set = (SpanSet){0};
}

Span spans_first_gap(const SpanSet *set, Span span) {
    size_t next = find(set, span.begin);
    if (next < set->count && set->items[next].begin <= span.begin) {
        span.begin = MIN(set->items[next].end, span.end);
        next++;
    }
    if (next < set->count)
        span.end = MIN(span.end, set->items[next].begin);
    return span;
}

size_t spans_lacking(const SpanSet *set, Span span) {
    size_t size = 0;
    while (span.begin < span.end) {
        const Span gap = spans_first_gap(set, span);
        size += span_size(gap);
        span.begin = gap.end;
    }
    return size;
}
