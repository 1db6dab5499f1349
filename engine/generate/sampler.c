#include "engine/generate/sampler.h"

Sampler sampler_create(const Kernels *kernels, int vocab_size, int token_count) {
    return (Sampler){kernels, vocab_size, token_count, mem_alloc(vocab_size, sizeof(float)),
                     mem_alloc(vocab_size, sizeof(TokenScore))};
}

void sampler_free(Sampler *sampler) {
    free(sampler->scores);
    free(sampler->candidates);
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

// The `wanted` largest of `values`, best first. `wanted` is at most `count`.
static void select_best(const float *values, int count, int wanted, TokenScore *best) {
    if (wanted == 0)
        return;
    for (int i = wanted - 1; i >= 0; i--)
        sift_down(best, wanted, i, (TokenScore){i, values[i]});
    float worst = best[0].value;
    for (int i = wanted; i < count; i++) {
        if (values[i] > worst) {
            sift_down(best, wanted, 0, (TokenScore){i, values[i]});
            worst = best[0].value;
        }
    }
    for (int last = wanted - 1; last > 0; last--) {
        const TokenScore moved = best[last];
        best[last] = best[0];
        sift_down(best, last, 0, moved);
    }
}

static void apply_rules(float *scores, const SampleRules *rules) {
    for (size_t i = 0; i < rules->bias_count; i++)
        scores[rules->bias[i].id] += rules->bias[i].value;

    const Sampling *sampling = &rules->sampling;
    const float repetition = sampling->repetition_penalty;
    for (size_t i = 0; i < rules->history->distinct.count; i++) {
        const Token id = rules->history->distinct.ids[i];
        const int generated = rules->history->marks[id] - 1;
        scores[id] = scores[id] > 0 ? scores[id] / repetition : scores[id] * repetition;
        if (generated > 0)
            scores[id] -=
                sampling->presence_penalty + sampling->frequency_penalty * (float)generated;
    }

    for (size_t i = 0; i < rules->banned_count; i++)
        scores[rules->banned[i]] = -INFINITY;
}

// Lists the tokens that top_k and top_p leave, of `weights` that sum to `total`. Returns how many.
static int list_candidates(const Sampler *sampler, const float *weights, double total,
                           const Sampling *sampling) {
    const int count = sampler->token_count;
    TokenScore *list = sampler->candidates;
    const bool has_top_k = sampling->top_k > 0 && sampling->top_k < count;
    if (!has_top_k && sampling->top_p >= 1) {
        for (int i = 0; i < count; i++)
            list[i] = (TokenScore){i, weights[i]};
        return count;
    }

    // The nucleus is nearly always small, so look for it among a few before sorting more.
    for (int listed = has_top_k ? sampling->top_k : MIN(64, count);;
         listed = MIN(16 * listed, count)) {
        select_best(weights, count, listed, list);
        if (has_top_k) {
            total = 0;
            for (int i = 0; i < listed; i++)
                total += list[i].value;
        }
        double mass = 0;
        for (int i = 0; i < listed; i++)
            if ((mass += list[i].value) >= sampling->top_p * total)
                return i + 1;
        if (has_top_k || listed == count)
            return listed;
    }
}

static Token draw_from(const TokenScore *list, int count, double draw) {
    double total = 0, mass = 0;
    for (int i = 0; i < count; i++)
        total += list[i].value;
    int i = 0;
    while (i < count - 1 && (mass += list[i].value) <= draw * total)
        i++;
    return list[i].id;
}

Token sampler_choose(const Sampler *sampler, const float *logits, const SampleRules *rules) {
    const Sampling *sampling = &rules->sampling;
    const int count = sampler->token_count;
    float *weights = sampler->scores;
    if (rules->bias_count + rules->banned_count + rules->history->distinct.count > 0) {
        logits = memcpy(sampler->scores, logits, sampler->vocab_size * sizeof *logits);
        apply_rules(sampler->scores, rules);
    }

    const float best = sampler->kernels->maximum(logits, count);
    if (!isfinite(best))
        return -1;
    if (sampling->temperature < 1e-5F) {
        Token id = 0;
        while (id < count - 1 && logits[id] != best)
            id++;
        return id;
    }

    // The best token's weight is 1, so min_p is a plain threshold.
    double total =
        sampler->kernels->exp_sum(weights, logits, best, 1 / sampling->temperature, count);
    if (sampling->min_p > 0) {
        total = 0;
        for (int i = 0; i < count; i++)
            total += weights[i] = weights[i] < sampling->min_p ? 0 : weights[i];
    }
    return draw_from(sampler->candidates, list_candidates(sampler, weights, total, sampling),
                     rules->draw);
}

Pick sampler_score(const Sampler *sampler, const float *logits, Token token, int top_count) {
    const float best = sampler->kernels->maximum(logits, sampler->vocab_size);
    if (!isfinite(best))
        return (Pick){.token = -1};
    const float log_total =
        logf(sampler->kernels->exp_sum(sampler->scores, logits, best, 1, sampler->vocab_size));

    const float least = -9999; // what vLLM reports for an impossible token
    Pick pick = {
        .token = token,
        .logprob = fmaxf(logits[token] - best - log_total, least),
        .top_count = MIN(top_count, sampler->token_count),
    };
    select_best(logits, sampler->token_count, pick.top_count, pick.top);
    for (int i = 0; i < pick.top_count; i++)
        pick.top[i].value = fmaxf(pick.top[i].value - best - log_total, least);
    return pick;
}
