// Counts the cache lines that pass between the simulator's threads.
#include <assert.h>

#include "engine/base/memory.h"
#include "numa/simulated.h"

_Static_assert(MAX_THREADS < UINT16_MAX, "a line's writer fits");

void simulator_track(Simulator *simulator, const Region *region) {
    assert(simulator->tracked_count < (int)COUNT_OF(simulator->tracked));
    simulator->tracked[simulator->tracked_count++] =
        (TrackedRegion){span_of(region->base, region->size),
                        mem_alloc(region->size / CACHE_LINE, sizeof(uint16_t))};
}

// The writer of the span's first line, or NULL if it is not tracked.
static uint16_t *writers_of(const Simulator *simulator, Span span) {
    for (int i = 0; i < simulator->tracked_count; i++) {
        const TrackedRegion *region = &simulator->tracked[i];
        if (span.begin >= region->span.begin && span.end <= region->span.end)
            return region->writers + (span.begin - region->span.begin) / CACHE_LINE;
    }
    return NULL;
}

static Span whole_lines(Span span) {
    return (Span){span.begin / CACHE_LINE * CACHE_LINE, ROUND_UP(span.end, CACHE_LINE)};
}

// How many of the lines a thread outside the range wrote.
static int count_outside(const uint16_t *writers, size_t lines, Range threads) {
    const uint16_t first = threads.begin + 1, count = range_size(threads);
    int outside = 0;
    for (size_t i = 0; i < lines; i++)
        outside += (writers[i] != 0) & ((uint16_t)(writers[i] - first) >= count);
    return outside;
}

static void fetch_lines(const Core *core, const uint16_t *writers, size_t lines) {
    const int thread = core->worker->index;
    const Range nearer[DISTANCE_COUNT] = {
        {thread, thread + 1}, core->team_threads, core->socket_threads};
    int farther = 0;
    for (int from = DISTANCE_COUNT - 1; from >= 0; from--) {
        const int count = count_outside(writers, lines, nearer[from]) - farther;
        core_compute(count * line_seconds[from])->lines[from] += count;
        farther += count;
    }
}

void core_read(Span span) {
    Core *core = simulated_core;
    span = whole_lines(span);
    const uint16_t *writers = writers_of(core->simulator, span);
    if (!writers)
        return;
    for (Span rest = span; rest.begin < rest.end;) {
        const Span gap = spans_first_gap(&core->fetched_lines, rest);
        fetch_lines(core, writers + (gap.begin - span.begin) / CACHE_LINE,
                    span_size(gap) / CACHE_LINE);
        rest.begin = gap.end;
    }
    spans_add(&core->fetched_lines, span);
}

void core_write(Span span) {
    const Core *core = simulated_core;
    span = whole_lines(span);
    uint16_t *writers = writers_of(core->simulator, span);
    const uint16_t writer = core->worker->index + 1;
    for (size_t i = 0; writers && i < span_size(span) / CACHE_LINE; i++)
        writers[i] = writer;
}
