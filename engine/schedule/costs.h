// Predicts how long the blocks of a forward pass take for a chunk of prompts, and learns that from
// those that have run. A block is a layer's mixer, its FFN, or the head for some rows.
//
// A time is a sum of amounts of work, each at its own price. The model's shape gives the amounts,
// so one measurement already corrects every prediction. A Kalman filter follows the logarithms of
// the prices: they stay positive, and errors count in proportion.
#pragma once

#include <stdbool.h>

enum {
    MAX_COSTED_LAYERS = 256
};

// Counts of weights are for one layer.
typedef struct {
    int layer_count;
    bool attends[MAX_COSTED_LAYERS]; // or else it is a delta layer
    double delta_weights, attention_weights, dense_weights, head_weights;
    double pair_products;  // multiply-adds for one query and one key
    double expert_weights; // of each
    int experts, active_experts;
    int head_rows;  // that share one reading of the head
    int piece_rows; // a mixer can be paused after so many
    int threads;
} Geometry;

typedef struct {
    double rows;
    double pairs;  // of a row and a token that it attends to
    double scored; // rows that go through the head
} Load;

typedef enum {
    WORK_BLOCKS,  // their barriers
    WORK_WEIGHTS, // read once, however many rows there are
    WORK_DELTA,   // the rest are multiply-adds
    WORK_PROJECTIONS,
    WORK_PAIRS,
    WORK_FFN,
    WORK_HEAD,
    WORK_KINDS,
} WorkKind;

typedef struct {
    double amounts[WORK_KINDS];
} Effort;

typedef struct {
    Geometry geometry;
    double prices[WORK_KINDS];                 // seconds
    double covariance[WORK_KINDS][WORK_KINDS]; // of their logarithms
} Costs;

void costs_init(Costs *costs, const Geometry *geometry);

// Of consecutive tokens of one sequence.
static inline Load load_of(int position, int tokens) {
    return (Load){tokens, tokens * (position + tokens / 2.0), 0};
}

// Adds `share` of a layer's block. They are numbered through the model, two to a layer.
void costs_add_block(const Costs *costs, Load load, int block, double share, Effort *effort);
void costs_add_head(const Costs *costs, double rows, Effort *effort);
Effort costs_whole_pass(const Costs *costs, Load load);

double costs_seconds(const Costs *costs, const Effort *effort);

// The longest that the layers must run without a pause.
double costs_longest_block(const Costs *costs, Load load);

// The share of a pass's time that does not grow with its rows.
double costs_fixed_share(const Costs *costs, Load load);

void costs_learn(Costs *costs, const Effort *effort, double seconds);
