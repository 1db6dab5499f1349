#include "engine/sample/logits_processors.h"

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

static void ban(float *scores, const SamplingMetadata *metadata, Range ids) {
    for (size_t i = 0; i < metadata->banned_count; i++)
        if (holds(ids, metadata->banned[i]))
            scores[metadata->banned[i]] = BANNED;
    for (size_t i = 0; i < metadata->phrase_count; i++) {
        const Token *phrase = metadata->phrases[i].ids;
        const size_t lead = metadata->phrases[i].count - 1;
        if (lead <= metadata->reply_count && holds(ids, phrase[lead]) &&
            memcmp(phrase, metadata->reply + metadata->reply_count - lead, lead * sizeof *phrase) ==
                0)
            scores[phrase[lead]] = BANNED;
    }
}

static void keep_only_allowed(float *scores, const SamplingMetadata *metadata, Range ids,
                              TokenScore *kept) {
    for (size_t i = 0; i < metadata->allowed_count; i++)
        if (holds(ids, metadata->allowed[i]))
            kept[i].value = scores[metadata->allowed[i]];
    for (int id = ids.begin; id < ids.end; id++)
        scores[id] = -INFINITY;
    for (size_t i = 0; i < metadata->allowed_count; i++)
        if (holds(ids, metadata->allowed[i]))
            scores[metadata->allowed[i]] = kept[i].value;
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

static void penalize_all(float *scores, const SamplingMetadata *metadata, Range ids) {
    const History *history = metadata->history;
    const size_t count = metadata->draft_count;
    const Token *drafts = count > 0 ? metadata->reply + metadata->reply_count - count : NULL;
    for (size_t i = 0; i < history->distinct.count; i++) {
        const Token id = history->distinct.ids[i];
        if (holds(ids, id))
            scores[id] = penalize(scores[id], &metadata->sampling,
                                  history->marks[id] - 1 + count_in(drafts, count, id));
    }
    for (size_t i = 0; i < count; i++) {
        const Token id = drafts[i];
        const bool is_new = (!history->marks || !history->marks[id]) && !count_in(drafts, i, id);
        if (holds(ids, id) && is_new)
            scores[id] = penalize(scores[id], &metadata->sampling, count_in(drafts, count, id));
    }
}

static void penalize_window(float *scores, const SamplingMetadata *metadata, Range ids) {
    enum {
        SPAN = 1 << 15 // ids at a time, so that their marks fit on the stack
    };
    const Token *end = metadata->reply + metadata->reply_count;
    for (int first = ids.begin; first < ids.end; first += SPAN) {
        const Range span = {first, MIN(first + SPAN, ids.end)};
        uint64_t seen[SPAN / 64] = {0};
        for (const Token *id = end - metadata->window_count; id < end; id++) {
            if (!holds(span, *id))
                continue;
            uint64_t *word = &seen[(*id - first) / 64];
            const uint64_t bit = UINT64_C(1) << *id % 64;
            scores[*id] = *word & bit ? scores[*id] - metadata->sampling.frequency_penalty
                                      : penalize(scores[*id], &metadata->sampling, 1);
            *word |= bit;
        }
    }
}

bool logits_processors_need_copy(const SamplingMetadata *metadata) {
    const size_t edits = metadata->bias_count + metadata->history->distinct.count +
                         metadata->banned_count + metadata->phrase_count + metadata->allowed_count +
                         metadata->draft_count + metadata->window_count;
    return (edits > 0 || metadata->mask) && metadata->keep_logits;
}

void logits_processors_apply(const SamplingMetadata *metadata, float *scores, Range ids,
                             TokenScore *scratch) {
    for (size_t i = 0; i < metadata->bias_count; i++)
        if (holds(ids, metadata->bias[i].id))
            scores[metadata->bias[i].id] += metadata->bias[i].value;

    if (metadata->window_count > 0)
        penalize_window(scores, metadata, ids);
    else if (sampling_has_penalties(&metadata->sampling))
        penalize_all(scores, metadata, ids);

    ban(scores, metadata, ids);
    if (metadata->allowed_count > 0)
        keep_only_allowed(scores, metadata, ids, scratch);
    if (metadata->mask)
        apply_mask(scores, metadata->mask, ids);
}
