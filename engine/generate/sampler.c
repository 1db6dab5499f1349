#include "engine/generate/sampler.h"

#include "engine/base/random.h"

enum {
    BLOCK = 512 // tokens
};

// Finite, so that bans which leave nothing still give a token.
#define BANNED (-1e30F)

Sampler sampler_create(const Kernels *kernels, int vocab_size, int token_count) {
    return (Sampler){
        .kernels = kernels,
        .vocab_size = vocab_size,
        .token_count = token_count,
        .scores = mem_alloc(vocab_size, sizeof(float)),
        .candidates = mem_alloc(vocab_size, sizeof(TokenScore)),
        .maxima = mem_alloc(CEIL_DIV(vocab_size, BLOCK), sizeof(float)),
        .sums = mem_alloc(CEIL_DIV(vocab_size, BLOCK), sizeof(float)),
    };
}

void sampler_free(Sampler *sampler) {
    free(sampler->scores);
    free(sampler->candidates);
    free(sampler->maxima);
    free(sampler->sums);
}

void history_add(History *history, int vocab_size, Token id, bool generated) {
    if (!history->marks)
        history->marks = mem_alloc(vocab_size, sizeof *history->marks);
    if (history->marks[id] == 0) {
        token_list_push(&history->distinct, id);
        history->marks[id] = 1;
    }
    history->marks[id] += generated;
}

void history_free(History *history) {
    token_list_free(&history->distinct);
    free(history->marks);
}

bool sampling_has_penalties(const Sampling *sampling) {
    return sampling->presence_penalty != 0 || sampling->frequency_penalty != 0 ||
           sampling->repetition_penalty != 1;
}

static void ban(float *scores, const SampleRules *rules) {
    for (size_t i = 0; i < rules->banned_count; i++)
        scores[rules->banned[i]] = BANNED;
    for (size_t i = 0; i < rules->phrase_count; i++) {
        const Token *phrase = rules->phrases[i].ids;
        const size_t lead = rules->phrases[i].count - 1;
        if (lead <= rules->reply_count &&
            memcmp(phrase, rules->reply + rules->reply_count - lead, lead * sizeof *phrase) == 0)
            scores[phrase[lead]] = BANNED;
    }
}

static void keep_only_allowed(const Sampler *sampler, float *scores, const SampleRules *rules) {
    TokenScore *kept = sampler->candidates;
    for (size_t i = 0; i < rules->allowed_count; i++)
        kept[i] = (TokenScore){rules->allowed[i], scores[rules->allowed[i]]};
    for (int id = 0; id < sampler->token_count; id++)
        scores[id] = -INFINITY;
    for (size_t i = 0; i < rules->allowed_count; i++)
        scores[kept[i].id] = kept[i].value;
}

// Returns the scores: the logits themselves, or a copy.
static const float *apply_rules(const Sampler *sampler, float *logits, const SampleRules *rules) {
    const History *history = rules->history;
    const size_t edits = rules->bias_count + history->distinct.count + rules->banned_count +
                         rules->phrase_count + rules->allowed_count;
    float *scores = edits > 0 && rules->keep_logits
                        ? memcpy(sampler->scores, logits, sampler->vocab_size * sizeof *logits)
                        : logits;
    for (size_t i = 0; i < rules->bias_count; i++)
        scores[rules->bias[i].id] += rules->bias[i].value;

    const Sampling sampling = rules->sampling;
    const float factors[] = {sampling.repetition_penalty, 1 / sampling.repetition_penalty};
    for (size_t i = 0; i < history->distinct.count; i++) {
        const Token id = history->distinct.ids[i];
        const int generated = history->marks[id] - 1;
        scores[id] *= factors[scores[id] > 0];
        if (generated > 0)
            scores[id] -= sampling.presence_penalty + sampling.frequency_penalty * (float)generated;
    }

    ban(scores, rules);
    if (rules->allowed_count > 0)
        keep_only_allowed(sampler, scores, rules);
    return scores;
}

// The scores of the ids that have tokens, while sampler->maxima describes them.
typedef struct {
    const Sampler *sampler;
    const float *scores;
    int block_count;
    float best;  // NaN if any score is
    float scale; // a token's weight is exp((score - best) * scale), so the best one's is 1
    float least_weight;
} Row;

static int block_size(const Row *row, int block) {
    return MIN(BLOCK, row->sampler->token_count - block * BLOCK);
}

static Row survey(const Sampler *sampler, const float *scores) {
    Row row = {sampler, scores, CEIL_DIV(sampler->token_count, BLOCK), .scale = 1};
    for (int block = 0; block < row.block_count; block++)
        sampler->maxima[block] =
            sampler->kernels->maximum(scores + block * BLOCK, block_size(&row, block));
    row.best = sampler->kernels->maximum(sampler->maxima, row.block_count);
    return row;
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
    const float *maxima = row->sampler->maxima;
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

// Fills sampler->sums, and returns their total.
static double weigh_blocks(const Row *row) {
    // A million tokens of this weight would not change a float of 1.
    const float negligible = 0x1p-45F;
    float weights[BLOCK];
    double total = 0;
    for (int block = 0; block < row->block_count; block++) {
        const bool matters = weigh(row, row->sampler->maxima[block]) > negligible;
        total += row->sampler->sums[block] = matters ? weigh_block(row, block, weights) : 0;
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
    const float *maxima = row->sampler->maxima;
    float *sums = row->sampler->sums, weights[BLOCK];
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

Token sampler_choose(const Sampler *sampler, float *logits, const SampleRules *rules) {
    const Sampling *sampling = &rules->sampling;
    Row row = survey(sampler, apply_rules(sampler, logits, rules));
    if (!isfinite(row.best))
        return -1;
    if (sampling->temperature < 1e-5F) {
        select_best(&row, 1, sampler->candidates);
        return sampler->candidates[0].id;
    }

    row.scale = 1 / sampling->temperature;
    row.least_weight = sampling->min_p;
    int count = sampling->top_k;
    double nucleus;
    if (count > 0 && count < sampler->token_count) {
        nucleus = sampling->top_p * list_best(&row, count);
    } else if (sampling->top_p < 1) {
        // The nucleus is nearly always small, so look for it among a few before sorting more.
        nucleus = sampling->top_p * weigh_blocks(&row);
        count = MIN(16, sampler->token_count);
        while (list_best(&row, count) < nucleus && count < sampler->token_count)
            count = MIN(8 * count, sampler->token_count);
    } else {
        return draw_from_all(&row, rules->draw);
    }
    return draw_from_list(sampler->candidates, count, nucleus, rules->draw);
}

Pick sampler_score(const Sampler *sampler, const float *logits, Token token, int top_count) {
    const Row row = survey(sampler, logits);
    if (!isfinite(row.best))
        return (Pick){.token = -1};
    double total = weigh_blocks(&row);
    for (int id = sampler->token_count; id < sampler->vocab_size; id++) // these have odds too
        total += exp((double)logits[id] - row.best);
    const float log_total = (float)log(total);

    const float least = -9999; // what vLLM reports for an impossible token
    Pick pick = {
        .token = token,
        .logprob = fmaxf(logits[token] - row.best - log_total, least),
        .top_count = MIN(top_count, sampler->token_count),
    };
    if (pick.top_count > 0)
        select_best(&row, pick.top_count, pick.top);
    for (int i = 0; i < pick.top_count; i++)
        pick.top[i].value = fmaxf(pick.top[i].value - row.best - log_total, least);
    return pick;
}

int sampler_rank(const Sampler *sampler, const float *logits, Token token) {
    const float own = logits[token];
    int rank = 0;
    for (int id = 0; id < sampler->vocab_size; id++)
        rank += logits[id] >= own;
    return rank;
}
