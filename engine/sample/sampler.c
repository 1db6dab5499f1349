#include "engine/sample/sampler.h"

#include "engine/base/random.h"
#include "engine/sample/chain.h"

enum {
    BLOCK = 512 // tokens
};

static BlockStats block_stats_create(int vocab_size) {
    const int blocks = CEIL_DIV(vocab_size, BLOCK);
    return (BlockStats){mem_alloc(blocks, sizeof(float)), mem_alloc(blocks, sizeof(float))};
}

Sampler sampler_create(const Kernels *kernels, int vocab_size, int token_count) {
    return (Sampler){
        .kernels = kernels,
        .vocab_size = vocab_size,
        .token_count = token_count,
        .scores = mem_alloc(vocab_size, sizeof(float)),
        .candidates = mem_alloc(vocab_size, sizeof(TokenScore)),
        .processed = block_stats_create(vocab_size),
        .raw = block_stats_create(vocab_size),
    };
}

void sampler_free(Sampler *sampler) {
    free(sampler->scores);
    free(sampler->candidates);
    free(sampler->processed.maxima);
    free(sampler->processed.sums);
    free(sampler->raw.maxima);
    free(sampler->raw.sums);
}

static bool is_greedy(const Sampling *sampling) {
    return sampling->temperature < 1e-5F;
}

static bool has_top_k(const Sampler *sampler, const Sampling *sampling) {
    return sampling->top_k > 0 && sampling->top_k < sampler->token_count;
}

// A chain's first sampler other than the temperature, and the scale of the scores that it meets.
static const SamplerKind *first_cut(const Sampling *sampling, float *scale) {
    const bool is_scaled = sampling->chain[0] == SAMPLER_TEMPERATURE;
    *scale = is_scaled ? 1 / fmaxf(sampling->temperature, 1e-5F) : 1;
    return sampling->chain + is_scaled;
}

// Only top_p on its own, or at the head of a chain, needs the weight of the whole row. Otherwise 0.
static float stats_scale(const Sampler *sampler, const Sampling *sampling) {
    float scale;
    if (sampling->chain[0] != SAMPLER_NONE)
        return *first_cut(sampling, &scale) == SAMPLER_TOP_P ? scale : 0;
    const bool weighs = !is_greedy(sampling) && !has_top_k(sampler, sampling) &&
                        sampling->top_p < 1 && sampling->min_p == 0;
    return weighs ? 1 / sampling->temperature : 0;
}

// With a `scale` of 0 it finds only the maxima.
static void reduce_blocks(const Sampler *sampler, BlockStats stats, const float *scores, Range ids,
                          float scale) {
    for (int first = ids.begin; first < ids.end; first += BLOCK) {
        const int size = MIN(BLOCK, ids.end - first);
        const float best = stats.maxima[first / BLOCK] =
            sampler->kernels->maximum(scores + first, size);
        float weights[BLOCK];
        if (scale > 0)
            stats.sums[first / BLOCK] =
                isfinite(best)
                    ? sampler->kernels->exp_sum(weights, scores + first, best, scale, size)
                    : 0;
    }
}

void sampler_reduce(const Sampler *sampler, float *logits, const SamplingMetadata *metadata,
                    int part, int parts) {
    const Range ids = range_share((Range){0, sampler->token_count}, BLOCK, part, parts);
    if (!metadata || metadata->keep_logits)
        reduce_blocks(sampler, sampler->raw, logits, ids, 1);
    if (!metadata)
        return;

    float *scores = logits_processors_need_copy(metadata) ? sampler->scores : logits;
    if (scores != logits)
        memcpy(scores + ids.begin, logits + ids.begin, range_size(ids) * sizeof *logits);
    logits_processors_apply(metadata, scores, ids, sampler->candidates);
    reduce_blocks(sampler, sampler->processed, scores, ids,
                  stats_scale(sampler, &metadata->sampling));
}

// The scores of the ids that have tokens.
typedef struct {
    const Sampler *sampler;
    const float *scores;
    BlockStats stats;
    int block_count;
    float best;  // NaN if any score is
    float scale; // a token's weight is exp((score - best) * scale), so the best one's is 1
    float least_weight;
} Row;

static int block_size(const Row *row, int block) {
    return MIN(BLOCK, row->sampler->token_count - block * BLOCK);
}

static Row row_of(const Sampler *sampler, const float *scores, BlockStats stats) {
    const int blocks = CEIL_DIV(sampler->token_count, BLOCK);
    return (Row){sampler,   scores, stats, blocks, sampler->kernels->maximum(stats.maxima, blocks),
                 .scale = 1};
}

// Ties go to the lower id.
static bool is_worse(TokenScore a, TokenScore b) {
    return a.value < b.value || (a.value == b.value && a.id > b.id);
}

// Puts `item` at or below `at`, in a heap whose root is the worst.
static void sift_down(TokenScore *heap, int count, int at, TokenScore item) {
    for (int child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && is_worse(heap[child + 1], heap[child]);
        if (!is_worse(heap[child], item))
            break;
        heap[at] = heap[child];
    }
    heap[at] = item;
}

static void clear_heap(TokenScore *heap, int count, float floor) {
    for (int i = 0; i < count; i++)
        heap[i] = (TokenScore){INT32_MAX, floor};
}

// Offers the values of `ids` to the heap.
static void offer(TokenScore *heap, int count, const float *values, Range ids) {
    float worst = heap[0].value;
    for (int id = ids.begin; id < ids.end; id++) {
        if (values[id] >= worst && is_worse(heap[0], (TokenScore){id, values[id]})) {
            sift_down(heap, count, 0, (TokenScore){id, values[id]});
            worst = heap[0].value;
        }
    }
}

// The `wanted` best tokens, best first. `wanted` is from 1 to token_count.
static void select_best(const Row *row, int wanted, TokenScore *best) {
    // Each of the `wanted` best blocks holds a token that is as good as the worst of them.
    const float *maxima = row->stats.maxima;
    clear_heap(best, wanted, -INFINITY);
    offer(best, wanted, maxima, (Range){0, row->block_count});
    clear_heap(best, wanted, best[0].value);

    for (int block = 0; block < row->block_count; block++)
        if (is_worse(best[0], (TokenScore){block * BLOCK, maxima[block]}))
            offer(best, wanted, row->scores,
                  (Range){block * BLOCK, block * BLOCK + block_size(row, block)});
    for (int last = wanted - 1; last > 0; last--) {
        const TokenScore moved = best[last];
        best[last] = best[0];
        sift_down(best, last, 0, moved);
    }
}

static float weigh(const Row *row, float score) {
    const float weight = expf((score - row->best) * row->scale);
    return weight < row->least_weight ? 0 : weight;
}

static float weigh_block(const Row *row, int block, float weights[BLOCK]) {
    const int size = block_size(row, block);
    float sum = row->sampler->kernels->exp_sum(weights, row->scores + block * BLOCK, row->best,
                                               row->scale, size);
    if (row->least_weight > 0) {
        sum = 0;
        for (int i = 0; i < size; i++)
            sum += weights[i] = weights[i] < row->least_weight ? 0 : weights[i];
    }
    return sum;
}

// min_p cuts tokens out of the blocks' sums, but it leaves few blocks to weigh again.
static double total_weight(const Row *row) {
    float weights[BLOCK];
    double total = 0;
    for (int block = 0; block < row->block_count; block++) {
        const float most = weigh(row, row->stats.maxima[block]);
        if (most > 0)
            total += row->least_weight > 0 ? weigh_block(row, block, weights)
                                           : most * row->stats.sums[block];
    }
    return total;
}

// Where `*mass` falls among `weights`, some of which are above 0. Leaves in it what reaches into
// that weight.
static int locate(const float *weights, int count, double *mass) {
    int found = 0;
    for (int i = 0; i < count; i++) {
        if (weights[i] == 0)
            continue;
        found = i;
        if (*mass < weights[i])
            break;
        *mass -= weights[i];
    }
    return found;
}

// By rejection, so that few blocks need be weighed. Each token of a light block is credited with
// the block's greatest weight, and a draw that lands in the excess is made again.
static Token draw_from_all(const Row *row, double draw) {
    const float light = row->least_weight > 0 ? 0 : 0x1p-12F;
    const float *maxima = row->stats.maxima;
    float *sums = row->stats.sums, weights[BLOCK];
    double total = 0;
    for (int block = 0; block < row->block_count; block++) {
        const float most = weigh(row, maxima[block]);
        total += sums[block] =
            most > light ? weigh_block(row, block, weights) : most * (float)block_size(row, block);
    }
    Random again = {(uint64_t)(draw * 0x1p53)};
    for (bool first = true;; first = false) {
        double mass = (first ? draw : random_unit(&again)) * total;
        const int block = locate(sums, row->block_count, &mass), size = block_size(row, block);
        const float most = weigh(row, maxima[block]);
        if (most > light) {
            weigh_block(row, block, weights);
            return block * BLOCK + locate(weights, size, &mass);
        }
        const int index = (int)fmin(mass / most, size - 1);
        if (mass - index * (double)most < weigh(row, row->scores[block * BLOCK + index]))
            return block * BLOCK + index;
    }
}

// Lists the `count` best tokens with their weights, and returns the sum of those.
static double list_best(const Row *row, int count) {
    TokenScore *list = row->sampler->candidates;
    select_best(row, count, list);
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += list[i].value = weigh(row, list[i].value);
    return sum;
}

// Draws from as many of the `count` listed tokens as it takes to reach the mass of the `nucleus`.
static Token draw_from_list(const TokenScore *list, int count, double nucleus, double draw) {
    double total = 0, mass = 0;
    int kept = 0;
    while (kept < count && total < nucleus && list[kept].value > 0)
        total += list[kept++].value;
    int i = 0;
    while (i < kept - 1 && (mass += list[i].value) <= draw * total)
        i++;
    return list[i].id;
}

// Lists no more tokens than it takes to hold all that the chain's first cut keeps.
static Token draw_by_chain(Row *row, const SamplingMetadata *metadata) {
    const Sampling *sampling = &metadata->sampling;
    const SamplerKind *cut = first_cut(sampling, &row->scale);
    if (*cut == SAMPLER_NONE)
        return draw_from_all(row, metadata->draw);
    const int most = row->sampler->token_count;
    const double total = *cut == SAMPLER_TOP_P ? total_weight(row) : 0;
    Candidates list = {.items = row->sampler->candidates,
                       .count = MIN(*cut == SAMPLER_TOP_K ? sampling->top_k : 16, most)};
    for (;; list.count = MIN(8 * list.count, most)) {
        const double sum = list_best(row, list.count);
        list.unlisted = fmax(total - sum, 0);
        const bool is_short = *cut == SAMPLER_MIN_P
                                  ? list.items[list.count - 1].value >= sampling->min_p
                                  : sum < sampling->top_p * total;
        if (!is_short || list.count == most)
            return chain_draw(list, cut, metadata);
    }
}

Token sampler_choose(const Sampler *sampler, const float *logits,
                     const SamplingMetadata *metadata) {
    const Sampling *sampling = &metadata->sampling;
    Row row = row_of(sampler, logits_processors_need_copy(metadata) ? sampler->scores : logits,
                     sampler->processed);
    if (!isfinite(row.best))
        return -1;
    if (sampling->chain[0] != SAMPLER_NONE)
        return draw_by_chain(&row, metadata);
    if (is_greedy(sampling)) {
        select_best(&row, 1, sampler->candidates);
        return sampler->candidates[0].id;
    }

    row.scale = 1 / sampling->temperature;
    row.least_weight = sampling->min_p;
    int count = sampling->top_k;
    double nucleus;
    if (has_top_k(sampler, sampling)) {
        nucleus = sampling->top_p * list_best(&row, count);
    } else if (sampling->top_p < 1) {
        // The nucleus is nearly always small, so look for it among a few before sorting more.
        nucleus = sampling->top_p * total_weight(&row);
        count = MIN(16, sampler->token_count);
        while (list_best(&row, count) < nucleus && count < sampler->token_count)
            count = MIN(8 * count, sampler->token_count);
    } else {
        return draw_from_all(&row, metadata->draw);
    }
    return draw_from_list(sampler->candidates, count, nucleus, metadata->draw);
}

SampledToken sampler_score(const Sampler *sampler, const float *logits, Token token, int top_count,
                           const Token *listed) {
    const Row row = row_of(sampler, logits, sampler->raw);
    if (!isfinite(row.best))
        return (SampledToken){.token = -1};
    double total = total_weight(&row);
    for (int id = sampler->token_count; id < sampler->vocab_size; id++) // these have odds too
        total += exp((double)logits[id] - row.best);
    const float log_total = (float)log(total);

    const float least = -9999; // what vLLM reports for an impossible token
    SampledToken sampled = {
        .token = token,
        .logprob = fmaxf(logits[token] - row.best - log_total, least),
        .top_count = listed ? top_count : MIN(top_count, sampler->token_count),
    };
    if (sampled.top_count == 0)
        return sampled;
    sampled.top = mem_alloc(sampled.top_count, sizeof *sampled.top);
    if (!listed)
        select_best(&row, sampled.top_count, sampled.top);
    for (int i = 0; i < sampled.top_count; i++) {
        const Token id = listed ? listed[i] : sampled.top[i].id;
        sampled.top[i] = (TokenScore){id, fmaxf(logits[id] - row.best - log_total, least)};
    }
    return sampled;
}

int sampler_rank(const Sampler *sampler, const float *logits, Token token) {
    const float own = logits[token];
    int rank = 0;
    for (int id = 0; id < sampler->vocab_size; id++)
        rank += logits[id] >= own;
    return rank;
}
