#include "engine/schedule/costs.h"

#include <math.h>

// First guesses, for one core.
#define BLOCK_SECONDS 2e-5
#define WEIGHT_SECONDS 2e-10
#define PRODUCT_SECONDS 2e-11

// Variances of logarithms. Most of what is unknown, or changes, is common to all prices.
#define COMMON_DOUBT 4.0
#define OWN_DOUBT 0.5
#define COMMON_DRIFT 2e-3 // with each measurement
#define OWN_DRIFT 2e-4
#define NOISE 0.04

#define OUTLIER 2.0 // standard deviations; a larger error counts as this much

void costs_init(Costs *costs, const Geometry *geometry) {
    costs->geometry = *geometry;
    for (int i = 0; i < WORK_KINDS; i++) {
        costs->prices[i] = PRODUCT_SECONDS / geometry->threads;
        for (int j = 0; j < WORK_KINDS; j++)
            costs->covariance[i][j] = COMMON_DOUBT + (i == j) * OWN_DOUBT;
    }
    costs->prices[WORK_BLOCKS] = BLOCK_SECONDS;
    costs->prices[WORK_WEIGHTS] = WEIGHT_SECONDS / geometry->threads;
}

static void add_matrices(Effort *effort, WorkKind kind, double weights, double rows, double share) {
    effort->amounts[WORK_BLOCKS] += share;
    effort->amounts[WORK_WEIGHTS] += share * weights;
    effort->amounts[kind] += share * weights * rows;
}

static void add_mixer(const Geometry *model, Load load, bool attends, double share,
                      Effort *effort) {
    if (attends) {
        add_matrices(effort, WORK_PROJECTIONS, model->attention_weights, load.rows, share);
        effort->amounts[WORK_PAIRS] += share * model->pair_products * load.pairs;
    } else {
        add_matrices(effort, WORK_DELTA, model->delta_weights, load.rows, share);
    }
}

// An expert is read if any row chooses it.
static void add_ffn(const Geometry *model, Load load, double share, Effort *effort) {
    add_matrices(effort, WORK_FFN, model->dense_weights, load.rows, share);
    if (model->experts == 0)
        return;
    const double unread = pow(1 - (double)model->active_experts / model->experts, load.rows);
    effort->amounts[WORK_WEIGHTS] += share * model->expert_weights * model->experts * (1 - unread);
    effort->amounts[WORK_FFN] += share * model->expert_weights * model->active_experts * load.rows;
}

void costs_add_block(const Costs *costs, Load load, int block, double share, Effort *effort) {
    const Geometry *model = &costs->geometry;
    if (block % 2 == 0)
        add_mixer(model, load, model->attends[block / 2], share, effort);
    else
        add_ffn(model, load, share, effort);
}

void costs_add_head(const Costs *costs, double rows, Effort *effort) {
    if (rows > 0)
        add_matrices(effort, WORK_HEAD, costs->geometry.head_weights, rows, 1);
}

static int count_attending(const Geometry *model) {
    int count = 0;
    for (int i = 0; i < model->layer_count; i++)
        count += model->attends[i];
    return count;
}

Effort costs_whole_pass(const Costs *costs, Load load) {
    const Geometry *model = &costs->geometry;
    const int attending = count_attending(model);
    Effort effort = {0};
    add_mixer(model, load, true, attending, &effort);
    add_mixer(model, load, false, model->layer_count - attending, &effort);
    add_ffn(model, load, model->layer_count, &effort);
    costs_add_head(costs, load.scored, &effort);
    return effort;
}

double costs_seconds(const Costs *costs, const Effort *effort) {
    double seconds = 0;
    for (int i = 0; i < WORK_KINDS; i++)
        seconds += costs->prices[i] * effort->amounts[i];
    return seconds;
}

double costs_longest_block(const Costs *costs, Load load) {
    const Geometry *model = &costs->geometry;
    const int attending = count_attending(model);
    Effort attention = {0}, delta = {0}, ffn = {0};
    const double piece = 1 / fmax(1, floor(load.rows / model->piece_rows));
    add_mixer(model, load, true, piece * (attending > 0), &attention);
    add_mixer(model, load, false, piece * (attending < model->layer_count), &delta);
    add_ffn(model, load, 1, &ffn);
    return fmax(fmax(costs_seconds(costs, &attention), costs_seconds(costs, &delta)),
                costs_seconds(costs, &ffn));
}

double costs_fixed_share(const Costs *costs, Load load) {
    const Effort all = costs_whole_pass(costs, load);
    const Effort fixed = {
        {[WORK_BLOCKS] = all.amounts[WORK_BLOCKS], [WORK_WEIGHTS] = all.amounts[WORK_WEIGHTS]}};
    return costs_seconds(costs, &fixed) / costs_seconds(costs, &all);
}

// The logarithm of the time changes with that of a price by that work's share of the time.
void costs_learn(Costs *costs, const Effort *effort, double seconds) {
    const double predicted = costs_seconds(costs, effort);
    if (!(seconds > 0 && predicted > 0))
        return;
    double shares[WORK_KINDS], gains[WORK_KINDS] = {0}, variance = NOISE;
    for (int i = 0; i < WORK_KINDS; i++)
        shares[i] = costs->prices[i] * effort->amounts[i] / predicted;
    for (int i = 0; i < WORK_KINDS; i++) {
        for (int j = 0; j < WORK_KINDS; j++)
            gains[i] += costs->covariance[i][j] * shares[j];
        variance += shares[i] * gains[i];
    }

    const double most = OUTLIER * sqrt(variance);
    const double error = fmax(-most, fmin(log(seconds / predicted), most));
    for (int i = 0; i < WORK_KINDS; i++) {
        costs->prices[i] *= exp(gains[i] / variance * error);
        // Doubt about a price that nothing measures stops growing where it began.
        const bool drifts = costs->covariance[i][i] < OWN_DOUBT;
        for (int j = 0; j < WORK_KINDS; j++)
            costs->covariance[i][j] +=
                COMMON_DRIFT + (i == j && drifts) * OWN_DRIFT - gains[i] * gains[j] / variance;
    }
}
