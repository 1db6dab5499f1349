#include "tests/model/feed.h"

#include "engine/base/random.h"

typedef struct {
    float **destinations; // for each scored row of the batch
    size_t vocab_size;
} Collector;

static void collect(void *context, int index, const float *logits) {
    const Collector *collector = context;
    memcpy(collector->destinations[index], logits, collector->vocab_size * sizeof *logits);
}

float *feed_run(Runtime *runtime, const Feed *feed) {
    const size_t vocab_size = runtime->config.vocab_size, rows = runtime->input.max_rows;
    const size_t scored = feed->count - feed->first_scored;
    float *logits = mem_alloc(feed->copies * scored * vocab_size, sizeof *logits);

    // The copies' pages alternate, and run backwards.
    const int page_count = CEIL_DIV(feed->count, PAGE_TOKENS);
    int *pages = mem_alloc(feed->copies * page_count, sizeof *pages);
    for (int i = 0; i < feed->copies * page_count; i++)
        pages[i] = (page_count - 1 - i % page_count) * feed->copies + i / page_count;

    Token *tokens = mem_alloc(rows, sizeof *tokens);
    int *scored_rows = mem_alloc(rows, sizeof *scored_rows);
    Collector collector = {mem_alloc(rows, sizeof(float *)), vocab_size};
    Random random = {1};
    for (int done[MAX_COPIES] = {0};;) {
        Segment segments[MAX_COPIES];
        Batch batch = {tokens, 0, segments, 0, scored_rows, 0, collect, &collector, NULL};
        for (int copy = 0; copy < feed->copies; copy++) {
            const int chunk = feed->chunks[copy];
            const int wanted = chunk > 0 ? chunk : 1 + random_below(&random, -chunk);
            const int size = MIN(wanted, feed->count - done[copy]);
            if (size == 0)
                continue;
            segments[batch.segment_count++] = (Segment){{batch.row_count, batch.row_count + size},
                                                        done[copy],
                                                        pages + copy * page_count,
                                                        .slot = copy};
            for (int i = 0; i < size; i++, done[copy]++, batch.row_count++) {
                tokens[batch.row_count] = feed->tokens[done[copy]];
                if (done[copy] < feed->first_scored)
                    continue;
                collector.destinations[batch.scored_count] =
                    logits + (copy * scored + done[copy] - feed->first_scored) * vocab_size;
                scored_rows[batch.scored_count++] = batch.row_count;
            }
        }
        if (batch.row_count == 0)
            break;
        replica_forward(&runtime->placement->replicas[feed->replica], &batch);
    }
    pool_leave();
    free(pages);
    free(tokens);
    free(scored_rows);
    free((void *)collector.destinations);
    return logits;
}
