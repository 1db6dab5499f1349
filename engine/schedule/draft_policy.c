#include "engine/schedule/draft_policy.h"

#include <assert.h>
#include <math.h>

#include "engine/base/sizes.h"

enum {
    TRIAL_PERIOD = 8,  // steps
    PROBE_PERIOD = 16, // between steps with another number of drafts, which show the cost
};

static const double least_gain = 1.02; // below this, the estimates' own errors decide

static int batch_class(int sequences) {
    return MIN(__builtin_ctzl(next_power_of_two(sequences)), BATCH_CLASSES - 1);
}

// Costs

// With even routing.
static double weights_read(const Geometry *geometry, int rows) {
    const double share = (double)geometry->active_experts / MAX(geometry->experts, 1);
    const double experts = geometry->experts * (1 - pow(1 - share, rows));
    const int passes = CEIL_DIV(rows, geometry->head_rows);
    return geometry->layer_count * (geometry->dense_weights +
                                    fmax(geometry->delta_weights, geometry->attention_weights) +
                                    experts * geometry->expert_weights) +
           passes * geometry->head_weights;
}

static CheckTerms check_terms(const DraftPolicy *policy, int sequences, int drafts) {
    const Geometry *geometry = &policy->geometry;
    return (CheckTerms){
        weights_read(geometry, sequences + drafts) / weights_read(geometry, sequences) - 1,
        (double)drafts / sequences};
}

// In steps with no drafts.
static double check_time(const CheckCosts *costs, CheckTerms terms) {
    return 1 + costs->prices.weights * terms.weights + costs->prices.rows * terms.rows;
}

// A larger batch has less arithmetic to spare.
static CheckCosts first_costs(int batch_class) {
    const double rows = fmin(0.15 * pow(1.5, batch_class), 0.9);
    return (CheckCosts){{0.6, rows}, {{0.1, 0}, {0, 0.1}}, .head_turn = 0.06};
}

DraftPolicy draft_policy_create(const Geometry *geometry, bool is_fixed, float least_chance) {
    DraftPolicy policy = {*geometry, is_fixed, is_fixed ? 0 : least_chance, .steps = 0};
    for (int i = 0; i < BATCH_CLASSES; i++)
        policy.costs[i] = first_costs(i);
    return policy;
}

// Moves the prices toward those that would have predicted the ratio of two steps' times.
static void learn_ratio(CheckCosts *costs, CheckTerms now, CheckTerms before, double ratio) {
    const double time = check_time(costs, now), last = check_time(costs, before), noise = 0.02;
    const double slopes[2] = {now.weights / time - before.weights / last,
                              now.rows / time - before.rows / last};
    double(*p)[2] = costs->covariance;
    const double spread[2] = {p[0][0] * slopes[0] + p[0][1] * slopes[1],
                              p[1][0] * slopes[0] + p[1][1] * slopes[1]};
    const double variance = slopes[0] * spread[0] + slopes[1] * spread[1] + noise;
    const double surprise = fmax(-0.4, fmin(log(ratio * last / time), 0.4)) / variance;
    costs->prices.weights = fmax(costs->prices.weights + spread[0] * surprise, 0);
    costs->prices.rows = fmax(costs->prices.rows + spread[1] * surprise, 0.005);
    for (int i = 0; i < 4; i++)
        p[i / 2][i % 2] -= spread[i / 2] * spread[i % 2] / variance;
}

// Prices drift with the contexts. And ones that are too high would never be tried again.
static void forget_a_little(CheckCosts *costs, CheckCosts first) {
    const double rate = 1e-3, pull = rate / 4;
    costs->prices.weights += pull * (first.prices.weights - costs->prices.weights);
    costs->prices.rows += pull * (first.prices.rows - costs->prices.rows);
    for (int i = 0; i < 4; i++)
        costs->covariance[i / 2][i % 2] +=
            rate * (first.covariance[i / 2][i % 2] - costs->covariance[i / 2][i % 2]);
}

// Only the ratio of two steps in a row is used, since a step's time drifts.
void draft_policy_time(DraftPolicy *policy, DraftTiming timing) {
    const int sequences = timing.check_seconds > 0 ? timing.sequences : 0;
    if (sequences > 0) {
        CheckCosts *costs = &policy->costs[batch_class(sequences)];
        const CheckTerms terms = check_terms(policy, sequences, timing.drafts);
        forget_a_little(costs, first_costs(batch_class(sequences)));
        if (sequences == policy->last_sequences && timing.drafts != policy->last_drafts)
            learn_ratio(costs, terms, check_terms(policy, sequences, policy->last_drafts),
                        timing.check_seconds / policy->last_seconds);
        if (timing.head_turns > 0) {
            const double turn = timing.head_seconds / timing.head_turns * check_time(costs, terms) /
                                timing.check_seconds;
            costs->head_turn += (fmin(turn, 3 * costs->head_turn) - costs->head_turn) / 8;
        }
    }
    policy->last_sequences = sequences;
    policy->last_drafts = timing.drafts;
    policy->last_seconds = timing.check_seconds;
}

// Choosing

// That the offer's next draft is accepted, if those before it are. 0 if it has no more.
static float next_chance(const DraftPolicy *policy, const DraftOffer *offer) {
    if (offer->depth >= (offer->predicts ? offer->most_predicted : offer->free->count))
        return 0;
    if (policy->is_fixed)
        return 0.5F;
    const DraftKind kind =
        offer->predicts ? draft_kind_predicted(offer->depth) : offer->free->kinds[offer->depth];
    return acceptance_chance(offer->acceptance, &policy->acceptance, kind);
}

// The tokens that the offer's drafts promise, beyond those that their time is worth.
static double surplus(const DraftPolicy *policy, DraftOffer offer, double price) {
    double sum = 0;
    offer.depth = 0;
    for (double chance = 1; (chance *= next_chance(policy, &offer)) > price; offer.depth++)
        sum += chance - price;
    return sum;
}

// Each offer takes the source with more to gain, at the price that `drafts` in all would set.
static void choose_sources(const DraftPolicy *policy, DraftOffer *offers, int count, int drafts) {
    const CheckCosts *costs = &policy->costs[batch_class(count)];
    const double price =
        count * (check_time(costs, check_terms(policy, count, drafts)) - 1) / drafts;
    for (DraftOffer *offer = offers; offer < offers + count; offer++) {
        offer->depth = 0;
        offer->predicts = false;
        const double gain = surplus(policy, *offer, price);
        offer->predicts = offer->most_predicted > 0;
        offer->predicts &= gain == 0 || surplus(policy, *offer, price + costs->head_turn) > gain;
        offer->chance = next_chance(policy, offer);
    }
}

// NULL if no draft is left.
static DraftOffer *likeliest(const DraftPolicy *policy, DraftOffer *offers, int count) {
    DraftOffer *best = offers;
    for (DraftOffer *offer = offers; offer < offers + count; offer++)
        best = offer->chance > best->chance ? offer : best;
    return best->chance > policy->least_chance ? best : NULL;
}

// Further rows get cheaper as the experts fill up, so every number of drafts is tried, the
// likeliest first.
void draft_policy_choose(DraftPolicy *policy, DraftOffer *offers, int count, int rows) {
    assert(count > 0 && rows <= MAX_STEP_DRAFTS);
    const CheckCosts *costs = &policy->costs[batch_class(count)];
    choose_sources(policy, offers, count, 3 * count);

    // A turn of the head costs as much for one sequence as for all.
    for (int i = 0; i < count; i++)
        offers[i].most_predicted = MIN(offers[i].most_predicted, CEIL_DIV(rows, count));

    DraftOffer *taken[MAX_STEP_DRAFTS], *next;
    int total = 0, best = 0, head_turns = 0, likely = 0;
    double tokens = count, best_rate = least_gain * count;
    while (total < rows && (next = likeliest(policy, offers, count))) {
        likely += next->chance > 0.5F;
        tokens += next->chance;
        taken[total++] = next;
        next->depth++;
        next->chance *= next_chance(policy, next);
        head_turns = MAX(head_turns, next->predicts * next->depth);
        const double rate = tokens / (check_time(costs, check_terms(policy, count, total)) +
                                      head_turns * costs->head_turn);
        if (rate > best_rate || policy->is_fixed) {
            best_rate = rate;
            best = total;
        }
    }

    if (++policy->steps % PROBE_PERIOD == 0 && best == policy->last_drafts && !policy->is_fixed) {
        const int change = MAX(best / 4, 1);
        best = best == 0                          ? MIN(likely, count)
               : policy->steps / PROBE_PERIOD % 2 ? best - change
                                                  : MIN(best + change, total);
    }
    assert(best >= 0);
    while (total > best)
        taken[--total]->depth--;
}

bool draft_policy_wants_trial(const DraftPolicy *policy) {
    return policy->acceptance.of_kind[DRAFT_PREDICTED].count < 4 ||
           policy->steps % TRIAL_PERIOD == 0;
}
