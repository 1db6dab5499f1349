#include "numa/bandwidth.h"

#include <stdatomic.h>

#include "engine/base/clock.h"
#include "engine/base/sizes.h"

// Half a cache line: a register with AVX2, and enough to keep any core's fill buffers busy.
typedef uint64_t Chunk __attribute__((vector_size(32), may_alias));

enum {
    STEP_CHUNKS = 4,
    STEP_BYTES = STEP_CHUNKS * sizeof(Chunk),
};

// ThreadSanitizer would instrument the resolver of the clones, which runs before it has started.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
static uint64_t
read_streams(const Chunk *data, size_t stream_chunks, int streams) {
    Chunk even = {0}, odd = {0};
    for (size_t i = 0; i < stream_chunks; i += STEP_CHUNKS) {
        for (int stream = 0; stream < streams; stream++) {
            const Chunk *at = data + stream * stream_chunks + i;
            even ^= at[0] ^ at[2];
            odd ^= at[1] ^ at[3];
        }
    }
    even ^= odd;
    return even[0] ^ even[1] ^ even[2] ^ even[3];
}

typedef struct {
    const Region *regions;
    size_t bytes;
    int streams, round;
    atomic_size_t bytes_read;
    _Atomic uint64_t checksum; // keeps the reads alive
} Reading;

static void read_share(const Worker *worker, void *context) {
    Reading *reading = context;
    const Region *region = &reading->regions[worker->team];
    const size_t own = region->used / worker->team_size / STEP_BYTES; // all sizes here are in steps
    const size_t stream = MIN(own, reading->bytes / worker->count / STEP_BYTES) / reading->streams;
    const size_t taken = stream * reading->streams;
    const size_t first = worker->rank * own + reading->round % (own / MAX(taken, 1) + !own) * taken;

    reading->checksum ^= read_streams((const Chunk *)region->base + first * STEP_CHUNKS,
                                      stream * STEP_CHUNKS, reading->streams);
    reading->bytes_read += taken * STEP_BYTES;
}

double bandwidth_measure(Pool *pool, const Region *regions, size_t bytes, int streams, int round) {
    Reading reading = {.regions = regions, .bytes = bytes, .streams = streams, .round = round};
    const double start = clock_seconds();
    pool_run(pool, read_share, &reading);
    return (double)reading.bytes_read / (clock_seconds() - start);
}
