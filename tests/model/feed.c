#include "tests/model/feed.h"

#include <math.h>

#include "engine/base/random.h"
#include "engine/model/drafts.h"

typedef struct {
    const Feed *feed;
    const Replica *replica;
    size_t vocab_size, hidden_size;
    int page_count; // of each copy
    int *pages;
    float *logits, *hidden;
    Random random;
    int done[MAX_COPIES];

    // The step.
    Batch batch;
    Segment segments[MAX_COPIES];
    Outcome outcomes[MAX_COPIES];
    Token *tokens, *following;
    int *scored_rows;
    float **destinations; // for each scored row
} Feeder;

static void collect(void *context, int index, const float *logits) {
    const Feeder *feeder = context;
    memcpy(feeder->destinations[index], logits, feeder->vocab_size * sizeof *logits);
}

static void add_segment(Feeder *feeder, int copy) {
    const Feed *feed = feeder->feed;
    Batch *batch = &feeder->batch;
    const int chunk = feed->chunks[copy], left = feed->count - feeder->done[copy];
    const int wanted = chunk > 0 ? chunk : 1 + random_below(&feeder->random, -chunk);
    const int size = MIN(wanted, left), drafts = MIN(feed->drafts, left - size);
    const int accepted = drafts > 0 ? random_below(&feeder->random, drafts + 1) : 0;
    if (size == 0)
        return;
    feeder->outcomes[batch->segment_count] =
        (Outcome){accepted, feeder->hidden + copy * feeder->hidden_size};
    feeder->segments[batch->segment_count++] = (Segment){
        .rows = {batch->row_count, batch->row_count + size + drafts},
        .position = feeder->done[copy],
        .pages = feeder->pages + copy * feeder->page_count,
        .slot = copy,
        .drafts = drafts,
        .first_logged = copy * feed->drafts,
    };
    for (int i = 0; i < size + drafts; i++, batch->row_count++) {
        const int at = feeder->done[copy] + i, is_wrong = i >= size + accepted;
        feeder->tokens[batch->row_count] = is_wrong ? !feed->tokens[at] : feed->tokens[at];
        feeder->following[batch->row_count] =
            at + 1 < feed->count ? feed->tokens[at + 1] : feed->next;
        if (at < feed->first_scored || is_wrong)
            continue;
        const size_t row = copy * (feed->count - feed->first_scored) + at - feed->first_scored;
        feeder->destinations[batch->scored_count] = feeder->logits + row * feeder->vocab_size;
        feeder->scored_rows[batch->scored_count++] = batch->row_count;
    }
    feeder->done[copy] += size + accepted;
}

static void spoil(float *floats, size_t count) {
    for (size_t i = 0; i < count; i++)
        floats[i] = NAN;
}

// As another pass would, on its own residual stream.
static void spoil_workspaces(const Replica *replica, size_t rows) {
    replica_select(replica, 0);
    for (int p = 0; p < model_part_count(replica->model); p++) {
        const Workspace *workspace = &replica->workspaces[p];
        const ModelConfig *config = &workspace->part->config;
        spoil(workspace->residual, rows * config->hidden_size);
        spoil(workspace->rotation, rows * 2 * config->attention.rope_pairs);
        spoil(workspace->projected, rows * attention_columns(&config->attention).stride);
        for (int turn = 0; turn < 2 && workspace->partials[turn]; turn++)
            spoil(workspace->partials[turn], rows * config->hidden_size);
    }
}

static void run_with_pauses(Feeder *feeder) {
    Batch batch = feeder->batch;
    const int all = replica_layer_blocks(feeder->replica, batch.row_count) +
                    CEIL_DIV(batch.scored_count, HEAD_ROWS);
    while (batch.blocks.end < all) {
        const int count = 1 + random_below(&feeder->random, feeder->feed->most_blocks);
        batch.blocks = (Range){batch.blocks.end, MIN(batch.blocks.end + count, all)};
        spoil_workspaces(feeder->replica, batch.row_count);
        replica_select(feeder->replica, RESIDUAL_STREAMS - 1);
        replica_forward(feeder->replica, &batch);
    }
}

static bool run_step(Feeder *feeder) {
    feeder->batch = (Batch){.tokens = feeder->tokens,
                            .segments = feeder->segments,
                            .scored_rows = feeder->scored_rows,
                            .read_logits = collect,
                            .context = feeder};
    for (int copy = 0; copy < feeder->feed->copies; copy++)
        add_segment(feeder, copy);
    if (feeder->batch.row_count == 0)
        return false;
    if (feeder->feed->most_blocks > 0 && feeder->batch.row_count > FEW_ROWS)
        run_with_pauses(feeder);
    else
        replica_forward(feeder->replica, &feeder->batch);
    Batch following = feeder->batch;
    following.tokens = feeder->following;
    replica_commit(feeder->replica, &feeder->batch, feeder->outcomes,
                   feeder->feed->guesses ? &following : NULL);
    return true;
}

static void make_guesses(const Feeder *feeder) {
    const Feed *feed = feeder->feed;
    uint64_t *marks = mem_alloc(draft_mark_words((int)feeder->vocab_size), sizeof *marks);
    for (int i = 0; i < feed->count; i++)
        draft_mark(marks, feed->tokens[i]);
    Token tokens[MAX_COPIES][1 + FEED_DEPTH] = {0};
    float logits[MAX_COPIES][FEED_DEPTH] = {0};
    DraftRequest requests[MAX_COPIES];
    for (int copy = 0; copy < feed->copies; copy++) {
        tokens[copy][0] = feed->next;
        requests[copy] = (DraftRequest){
            .pages = feeder->pages + copy * feeder->page_count,
            .position = feed->count - 1,
            .hidden = feeder->hidden + copy * feeder->hidden_size,
            .depth = FEED_DEPTH - copy,
            .tokens = tokens[copy],
            .logits = logits[copy],
        };
    }
    replica_draft(feeder->replica, &(Drafting){requests, feed->copies, marks});
    for (int copy = 0; copy < feed->copies; copy++)
        for (int i = 0; i < FEED_DEPTH; i++)
            feed->guesses[copy][i] = (Guess){tokens[copy][1 + i], logits[copy][i]};
    free(marks);
}

float *feed_run(Runtime *runtime, const Feed *feed) {
    const size_t rows = runtime->input.max_rows, scored = feed->count - feed->first_scored;
    const int page_count = CEIL_DIV(feed->count + (feed->guesses ? FEED_DEPTH : 0), PAGE_TOKENS);
    Feeder feeder = {
        .feed = feed,
        .replica = &runtime->placement->replicas[feed->replica],
        .vocab_size = runtime->config.vocab_size,
        .hidden_size = runtime->config.hidden_size,
        .page_count = page_count,
        .pages = mem_alloc(feed->copies * page_count, sizeof(int)),
        .logits = mem_alloc(feed->copies * scored * runtime->config.vocab_size, sizeof(float)),
        .hidden = mem_alloc(feed->copies * runtime->config.hidden_size, sizeof(float)),
        .random = {1},
        .tokens = mem_alloc(rows, sizeof(Token)),
        .following = mem_alloc(rows, sizeof(Token)),
        .scored_rows = mem_alloc(rows, sizeof(int)),
        .destinations = mem_alloc(rows, sizeof(float *)),
    };
    // The copies' pages alternate, and run backwards.
    for (int i = 0; i < feed->copies * page_count; i++)
        feeder.pages[i] = (page_count - 1 - i % page_count) * feed->copies + i / page_count;

    while (run_step(&feeder)) {
    }
    if (feed->guesses)
        make_guesses(&feeder);
    pool_leave();
    free(feeder.pages);
    free(feeder.hidden);
    free(feeder.tokens);
    free(feeder.following);
    free(feeder.scored_rows);
    free((void *)feeder.destinations);
    return feeder.logits;
}
