#include "engine/generate/rules.h"

#include <math.h>
#include <string.h>

// Finite, so that bans which leave nothing still give a token.
#define BANNED (-1e30F)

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

static bool holds(Range ids, Token id) {
    return id >= ids.begin && id < ids.end;
}

static void ban(float *scores, const SampleRules *rules, Range ids) {
    for (size_t i = 0; i < rules->banned_count; i++)
        if (holds(ids, rules->banned[i]))
            scores[rules->banned[i]] = BANNED;
    for (size_t i = 0; i < rules->phrase_count; i++) {
        const Token *phrase = rules->phrases[i].ids;
        const size_t lead = rules->phrases[i].count - 1;
        if (lead <= rules->reply_count && holds(ids, phrase[lead]) &&
            memcmp(phrase, rules->reply + rules->reply_count - lead, lead * sizeof *phrase) == 0)
            scores[phrase[lead]] = BANNED;
    }
}

static void keep_only_allowed(float *scores, const SampleRules *rules, Range ids,
                              TokenScore *kept) {
    for (size_t i = 0; i < rules->allowed_count; i++)
        if (holds(ids, rules->allowed[i]))
            kept[i].value = scores[rules->allowed[i]];
    for (int id = ids.begin; id < ids.end; id++)
        scores[id] = -INFINITY;
    for (size_t i = 0; i < rules->allowed_count; i++)
        if (holds(ids, rules->allowed[i]))
            scores[rules->allowed[i]] = kept[i].value;
}

static void apply_mask(float *scores, const uint64_t *mask, Range ids) {
    for (int first = ids.begin; first < ids.end; first += 64) {
        const int size = MIN(64, ids.end - first);
        const uint64_t allowed = mask[first / 64];
        for (int i = 0; i < size && !allowed; i++)
            scores[first + i] = -INFINITY;
        for (uint64_t barred = allowed ? ~allowed & UINT64_MAX >> (64 - size) : 0; barred;
             barred &= barred - 1)
            scores[first + __builtin_ctzll(barred)] = -INFINITY;
    }
}

static int count_in(const Token *tokens, size_t count, Token id) {
    int found = 0;
    for (size_t i = 0; i < count; i++)
        found += tokens[i] == id;
    return found;
}

static float penalize(float score, const Sampling *sampling, int generated) {
    const float factors[] = {sampling->repetition_penalty, 1 / sampling->repetition_penalty};
    score *= factors[score > 0];
    return generated > 0 ? score - (sampling->presence_penalty +
                                    sampling->frequency_penalty * (float)generated)
                         : score;
}

static void penalize_all(float *scores, const SampleRules *rules, Range ids) {
    const History *history = rules->history;
    const size_t count = rules->draft_count;
    const Token *drafts = count > 0 ? rules->reply + rules->reply_count - count : NULL;
    for (size_t i = 0; i < history->distinct.count; i++) {
        const Token id = history->distinct.ids[i];
        if (holds(ids, id))
            scores[id] = penalize(scores[id], &rules->sampling,
                                  history->marks[id] - 1 + count_in(drafts, count, id));
    }
    for (size_t i = 0; i < count; i++) {
        const Token id = drafts[i];
        const bool is_new = (!history->marks || !history->marks[id]) && !count_in(drafts, i, id);
        if (holds(ids, id) && is_new)
            scores[id] = penalize(scores[id], &rules->sampling, count_in(drafts, count, id));
    }
}

static void penalize_window(float *scores, const SampleRules *rules, Range ids) {
    enum {
        SPAN = 1 << 15 // ids at a time, so that their marks fit on the stack
    };
    const Token *end = rules->reply + rules->reply_count;
    for (int first = ids.begin; first < ids.end; first += SPAN) {
        const Range span = {first, MIN(first + SPAN, ids.end)};
        uint64_t seen[SPAN / 64] = {0};
        for (const Token *id = end - rules->window_count; id < end; id++) {
            if (!holds(span, *id))
                continue;
            uint64_t *word = &seen[(*id - first) / 64];
            const uint64_t bit = UINT64_C(1) << *id % 64;
            scores[*id] = *word & bit ? scores[*id] - rules->sampling.frequency_penalty
                                      : penalize(scores[*id], &rules->sampling, 1);
            *word |= bit;
        }
    }
}

bool rules_need_copy(const SampleRules *rules) {
    const size_t edits = rules->bias_count + rules->history->distinct.count + rules->banned_count +
                         rules->phrase_count + rules->allowed_count + rules->draft_count +
                         rules->window_count;
    return (edits > 0 || rules->mask) && rules->keep_logits;
}

void rules_apply(const SampleRules *rules, float *scores, Range ids, TokenScore *scratch) {
    for (size_t i = 0; i < rules->bias_count; i++)
        if (holds(ids, rules->bias[i].id))
            scores[rules->bias[i].id] += rules->bias[i].value;

    if (rules->window_count > 0)
        penalize_window(scores, rules, ids);
    else if (sampling_has_penalties(&rules->sampling))
        penalize_all(scores, rules, ids);

    ban(scores, rules, ids);
    if (rules->allowed_count > 0)
        keep_only_allowed(scores, rules, ids, scratch);
    if (rules->mask)
        apply_mask(scores, rules->mask, ids);
}
