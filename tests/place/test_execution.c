// What the executor really does for one token of the 35B geometry on 2 x 6980P with SNC3: 256
// threads run the forward pass, with kernels that only note what they were asked to read.
#include "tests/place/sketch.h"

enum {
    THREADS = 256,
    MAX_PHASES = 64,
};

static const char snc3[] = "topologies/2x6980p-snc3.xml";

// A phase lies between two barriers.
static size_t bytes_read[MAX_PHASES][THREADS];
static _Thread_local const Worker *self;

static int barriers_passed(const Barrier *barrier, int thread) {
    return (int)(barrier_count(barrier, thread, SCOPE_GROUP) +
                 barrier_count(barrier, thread, SCOPE_ALL));
}

static void note(size_t bytes) {
    bytes_read[MIN(barriers_passed(self->barrier, self->index), MAX_PHASES - 1)][self->index] +=
        bytes;
}

static void note_matmul(const MatmulArgs *args) {
    note(args->panels * panel_bytes(FLOAT_BF16, args->depth));
}

static void note_delta(const DeltaArgs *args) {
    note(sizeof(float) * args->key_size * args->value_size);
}

static void note_attention(const AttendArgs *args) {
    note(2 * kv_element_size(args->type) * PAGE_TOKENS * args->head_size);
}

static void introduce(const Worker *worker, void *context) {
    (void)context;
    self = worker;
}

static void ignore_logits(void *context, int index, const float *logits) {
    (void)context, (void)index, (void)logits;
}

// Decodes one token, after `pages` pages of context. It has every sixth page, as one of six
// sequences in step would.
static const Replica *decode(Runtime *runtime, int layers, Strategy strategy, int pages) {
    char *overrides = mem_format("{\"num_hidden_layers\": %d}", layers);
    sketch_prepare(runtime, overrides, snc3);
    free(overrides);
    runtime->settings.request.small_pages = true;
    runtime->kernels.matmul_bf16.multiply = note_matmul;
    runtime->kernels.matmul_exact[FLOAT_BF16].multiply = note_matmul;
    runtime->kernels.delta_recurrent = note_delta;
    runtime->kernels.attend = note_attention;
    Placement *placement = sketch_place(runtime, strategy);
    assert_ok(placement_map(placement, 6 * pages + 1, 1, &error));

    int *page_list = mem_alloc(pages + 1, sizeof *page_list);
    for (int i = 0; i <= pages; i++)
        page_list[i] = 6 * i;
    const Segment segment = {{0, 1}, pages * PAGE_TOKENS, page_list, .slot = 0};
    memset(bytes_read, 0, sizeof bytes_read);
    pool_run(placement->replicas->pool, introduce, NULL);
    replica_forward(placement->replicas, &(Batch){(Token[]){5}, 1, &segment, 1, (int[]){0}, 1,
                                                  .read_logits = ignore_logits});
    pool_leave();
    free(page_list);
    return placement->replicas;
}

TEST(a_sliced_layer_takes_at_most_seven_barriers_and_two_cross_sockets) {
    int before[2] = {0, 3}; // a step's own: one after the embedding, and two after the head
    for (int layers = 1; layers <= 4; layers++) { // the fourth is attention
        Runtime runtime;
        const Barrier *barrier = decode(&runtime, layers, STRATEGY_SLICE, 0)->pool->barrier;
        const int local = (int)barrier_count(barrier, 0, SCOPE_GROUP);
        const int across = (int)barrier_count(barrier, 0, SCOPE_ALL);
        for (int thread = 0; thread < THREADS; thread++)
            assert_int_equal(barriers_passed(barrier, thread), local + across);
        print_message("layer %d: %d barriers in a socket, %d across\n", layers - 1,
                      local - before[0], across - before[1]);
        assert_int_equal(across - before[1], 2);
        assert_in_range(local - before[0] + across - before[1], 2, 7);
        before[0] = local;
        before[1] = across;
        runtime_close(&runtime);
    }
}

TEST(the_plan_predicts_the_barriers_and_bytes_of_every_strategy) {
    for (Strategy strategy = 0; strategy < STRATEGY_COUNT; strategy++) {
        Runtime runtime;
        const Replica *replica = decode(&runtime, 4, strategy, 0);
        const Placement *placement = runtime.placement;
        const Barrier *barrier = replica->pool->barrier;

        // A token goes through a pipeline's stages in turn, and so passes the barriers of each.
        int64_t barriers = barriers_passed(barrier, 0);
        if (strategy == STRATEGY_LAYER)
            barriers += barrier_count(barrier, THREADS - 1, SCOPE_GROUP);
        assert_int_equal(placement->cost.barriers, barriers);
        assert_int_equal(placement->cost.cross_barriers,
                         strategy == STRATEGY_REPLICA ? 0 : barrier_count(barrier, 0, SCOPE_ALL));

        double read = 0, predicted = 0;
        for (int phase = 0; phase < MAX_PHASES; phase++)
            for (int thread = 0; thread < THREADS; thread++)
                read += (double)bytes_read[phase][thread];
        for (int team = replica->model->teams.begin; team < replica->model->teams.end; team++)
            predicted += placement->loads[team].read;
        assert_true(fabs(read / predicted - 1) < 0.01); // the plan counts the state's write too
        runtime_close(&runtime);
    }
}

typedef struct {
    double total;
    double busiest; // the most that a node reads, over its share of the cores' worth
    int idle_threads, idle_nodes;
} Balance;

static Balance balance_of(const Replica *replica, int phase) {
    double of_team[MAX_TEAMS] = {0};
    Balance balance = {0};
    for (int thread = 0; thread < THREADS; thread++) {
        of_team[replica->pool->workers[thread].team] += (double)bytes_read[phase][thread];
        balance.total += (double)bytes_read[phase][thread];
        balance.idle_threads += bytes_read[phase][thread] == 0;
    }
    const Plan *plan = replica->model->plan;
    for (int team = 0; team < plan->team_count && balance.total > 0; team++) {
        const double fair = balance.total * plan->teams[team].threads / THREADS;
        balance.busiest = fmax(balance.busiest, of_team[team] / fair);
        balance.idle_nodes += of_team[team] == 0;
    }
    return balance;
}

// A layer reads about 125 MB. The only matmul phase below 10 MB is that of the router and the
// shared expert's gate and up, which has fewer panels than there are cores.
TEST(each_large_phase_is_balanced_and_keeps_every_core_busy) {
    Runtime runtime;
    const Replica *replica = decode(&runtime, 4, STRATEGY_SLICE, 0);
    int large = 0, states = 0;
    for (int phase = 0; phase < MAX_PHASES; phase++) {
        const Balance balance = balance_of(replica, phase);
        if (balance.total == 0)
            continue;
        print_message(
            "phase %2d: %6.1f MB, the busiest node at %.3f of its share, %3d idle cores\n", phase,
            balance.total * 1e-6, balance.busiest, balance.idle_threads);
        const bool is_state = balance.total == 32 * 128 * 128 * sizeof(float);
        if (balance.total < 10e6 && !is_state)
            continue;
        assert_true(balance.busiest <= 1.05);
        assert_int_equal(balance.idle_threads, 0);
        large += !is_state;
        states += is_state;
    }
    assert_int_equal(large, 4 * 4 + 1); // projections in and out, experts up and down; the head
    assert_int_equal(states, 3);
    runtime_close(&runtime);
}

TEST(attention_for_one_long_sequence_uses_every_node) {
    Runtime runtime;
    const Replica *replica = decode(&runtime, 4, STRATEGY_SLICE, 511);
    const Balance balance = balance_of(replica, 1 + 3 * 6 + 2);
    assert_true(balance.total == 512 * PAGE_TOKENS * 2048); // both heads' keys and values, once
    assert_int_equal(balance.idle_nodes, 0);
    assert_true(balance.busiest <= 1.05);
    runtime_close(&runtime);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sliced_layer_takes_at_most_seven_barriers_and_two_cross_sockets),
        cmocka_unit_test(the_plan_predicts_the_barriers_and_bytes_of_every_strategy),
        cmocka_unit_test(each_large_phase_is_balanced_and_keeps_every_core_busy),
        cmocka_unit_test(attention_for_one_long_sequence_uses_every_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
