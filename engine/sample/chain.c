#include "engine/sample/chain.h"

#include <math.h>

static double total_weight(const Candidates *list) {
    double total = list->unlisted;
    for (int i = 0; i < list->count; i++)
        total += list->items[i].value;
    return total;
}

static void apply_temperature(Candidates *list, float temperature) {
    float best = 0;
    for (int i = 0; i < list->count; i++)
        best = fmaxf(best, list->items[i].value);
    for (int i = 0; i < list->count; i++)
        list->items[i].value = powf(list->items[i].value / best, 1 / fmaxf(temperature, 1e-5F));
}

static int count_top_p(const Candidates *list, float top_p) {
    const double nucleus = top_p * total_weight(list);
    int kept = 1;
    for (double sum = list->items[0].value; kept < list->count && sum < nucleus; kept++)
        sum += list->items[kept].value;
    return kept;
}

static int count_min_p(const Candidates *list, float min_p) {
    int kept = 1;
    while (kept < list->count && list->items[kept].value >= min_p * list->items[0].value)
        kept++;
    return kept;
}

// Drops the text that weighs less than `least`, and keeps every end. Returns how much text is left.
static int drop_text(Candidates *list, double least, const TokenList *ends) {
    int kept = 0, texts = 0;
    for (int i = 0; i < list->count; i++) {
        const bool is_end = token_list_has(ends, list->items[i].id);
        if (is_end || list->items[i].value >= least) {
            list->items[kept++] = list->items[i];
            texts += !is_end;
        }
    }
    list->count = kept;
    return texts;
}

static Str text_of(const Tokenizer *tokenizer, Token id) {
    return tokenizer_is_special(tokenizer, id) ? STR("") : tokenizer_bytes(tokenizer, id);
}

// Where one token's text begins another's, the likelier takes the weight of both.
static void merge_prefixes(Candidates *list, const Tokenizer *tokenizer) {
    TokenScore *end = list->items + list->count;
    for (TokenScore *a = list->items; a < end; a++) {
        const Str prefix = text_of(tokenizer, a->id);
        for (TokenScore *b = list->items; b < end && prefix.size > 0 && a->value > 0; b++) {
            if (b == a || !str_starts_with(text_of(tokenizer, b->id), prefix))
                continue;
            TokenScore *winner = b->value > a->value ? b : a, *loser = winner == a ? b : a;
            winner->value += loser->value;
            loser->value = 0;
        }
    }
}

// Ends the reply unless the model is sure of what comes next. The thresholds are llama.cpp's.
static void apply_infill(Candidates *list, const SamplingMetadata *metadata) {
    const TokenList *ends = metadata->ends;
    const double total = total_weight(list);
    double ending = 0;
    for (int i = 0; i < list->count; i++)
        ending += token_list_has(ends, list->items[i].id) ? list->items[i].value : 0;
    if (3 * ending * list->count > total - ending) {
        drop_text(list, INFINITY, ends);
        return;
    }
    merge_prefixes(list, metadata->tokenizer);
    const int texts = drop_text(list, 0.2 * total, ends);
    if (texts > 0) {
        drop_text(list, total_weight(list) / (texts + 1), ends);
    } else {
        list->items[0] = (TokenScore){ends->ids[0], 1};
        list->count = 1;
    }
}

Token chain_draw(Candidates candidates, const SamplerKind *first,
                 const SamplingMetadata *metadata) {
    const Sampling *sampling = &metadata->sampling;
    Candidates *list = &candidates;
    for (const SamplerKind *kind = first; *kind != SAMPLER_NONE; kind++) {
        if (*kind == SAMPLER_TEMPERATURE)
            apply_temperature(list, sampling->temperature);
        else if (*kind == SAMPLER_TOP_K)
            list->count = MIN(list->count, sampling->top_k);
        else if (*kind == SAMPLER_TOP_P)
            list->count = count_top_p(list, sampling->top_p);
        else if (*kind == SAMPLER_MIN_P)
            list->count = count_min_p(list, sampling->min_p);
        else if (metadata->ends->count > 0)
            apply_infill(list, metadata);
        list->unlisted = 0;
    }
    double mass = metadata->draw * total_weight(list);
    int found = 0;
    for (int i = 0; i < list->count && mass >= 0; i++) {
        found = list->items[i].value > 0 ? i : found;
        mass -= list->items[i].value;
    }
    return list->items[found].id;
}
