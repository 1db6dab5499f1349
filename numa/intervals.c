#include "numa/intervals.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "engine/base/sizes.h"

// The index of the first item that ends at or after `address`.
static size_t find(const IntervalSet *set, uintptr_t address) {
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

void intervals_add(IntervalSet *set, Interval interval) {
    if (interval.begin >= interval.end)
        return;
    const size_t first = find(set, interval.begin);
    size_t end = first;
    for (; end < set->count && set->items[end].begin <= interval.end; end++) {
        const Interval joined = set->items[end];
        interval = (Interval){MIN(interval.begin, joined.begin), MAX(interval.end, joined.end)};
        set->size -= interval_size(joined);
    }
    set->items = mem_grow(set->items, &set->capacity, set->count + 1, sizeof interval);
    if (end != first + 1)
        memmove(&set->items[first + 1], &set->items[end], (set->count - end) * sizeof interval);
    set->items[first] = interval;
    set->count += first + 1 - end;
    set->size += interval_size(interval);
}

void intervals_free(IntervalSet *set) {
    free(set->items);
    *set = (IntervalSet){0};
}

Interval intervals_first_gap(const IntervalSet *set, Interval interval) {
    size_t next = find(set, interval.begin);
    if (next < set->count && set->items[next].begin <= interval.begin) {
        interval.begin = MIN(set->items[next].end, interval.end);
        next++;
    }
    if (next < set->count)
        interval.end = MIN(interval.end, set->items[next].begin);
    return interval;
}

size_t intervals_lacking(const IntervalSet *set, Interval interval) {
    size_t size = 0;
    while (interval.begin < interval.end) {
        const Interval gap = intervals_first_gap(set, interval);
        size += interval_size(gap);
        interval.begin = gap.end;
    }
    return size;
}
