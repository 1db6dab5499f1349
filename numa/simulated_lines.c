// Counts the cache lines that pass between the simulator's threads.
#include <assert.h>

#include "engine/base/memory.h"
#include "numa/simulated.h"

_Static_assert(MAX_THREADS < UINT16_MAX, "a line's writer fits");

void simulator_track(Simulator *simulator, const Region *region) {
    assert(simulator->tracked_count < (int)COUNT_OF(simulator->tracked));
    simulator->tracked[simulator->tracked_count++] =
        (TrackedRegion){interval_of(region->base, region->size),
                        mem_alloc(region->size / CACHE_LINE, sizeof(uint16_t))};
}

// The writer of the interval's first line, or NULL if it is not tracked.
static uint16_t *writers_of(const Simulator *simulator, Interval interval) {
    for (int i = 0; i < simulator->tracked_count; i++) {
        const TrackedRegion *region = &simulator->tracked[i];
        if (interval.begin >= region->interval.begin && interval.end <= region->interval.end)
            return region->writers + (interval.begin - region->interval.begin) / CACHE_LINE;
    }
    return NULL;
}

static Interval whole_lines(Interval interval) {
    return (Interval){interval.begin / CACHE_LINE * CACHE_LINE, ROUND_UP(interval.end, CACHE_LINE)};
}

// How many of the lines a thread outside the range wrote.
static int count_outside(const uint16_t *writers, size_t lines, Range threads) {
    const uint16_t first = threads.begin + 1, count = range_size(threads);
    int outside = 0;
    for (size_t i = 0; i < lines; i++)
        outside += (writers[i] != 0) & ((uint16_t)(writers[i] - first) >= count);
    return outside;
}

static void fetch_lines(Core *core, const uint16_t *writers, size_t lines) {
    const int thread = core->worker->index;
    const Range nearer[DISTANCE_COUNT] = {
        {thread, thread + 1}, core->team_threads, core->socket_threads};
    int farther = 0;
    double seconds = 0;
    for (int from = DISTANCE_COUNT - 1; from >= 0; from--) {
        const int count = count_outside(writers, lines, nearer[from]) - farther;
        core->counters.lines[from] += count;
        seconds += count * line_seconds[from];
        farther += count;
    }
    core_compute(seconds);
}

void core_read(Interval interval) {
    Core *core = simulated_core;
    interval = whole_lines(interval);
    const uint16_t *writers = writers_of(core->simulator, interval);
    if (!writers)
        return;
    for (Interval rest = interval; rest.begin < rest.end;) {
        const Interval gap = intervals_first_gap(&core->fetched_lines, rest);
        fetch_lines(core, writers + (gap.begin - interval.begin) / CACHE_LINE,
                    interval_size(gap) / CACHE_LINE);
        rest.begin = gap.end;
    }
    intervals_add(&core->fetched_lines, interval);
}

void core_write(Interval interval) {
    const Core *core = simulated_core;
    interval = whole_lines(interval);
    uint16_t *writers = writers_of(core->simulator, interval);
    const uint16_t writer = core->worker->index + 1;
    for (size_t i = 0; writers && i < interval_size(interval) / CACHE_LINE; i++)
        writers[i] = writer;
}
