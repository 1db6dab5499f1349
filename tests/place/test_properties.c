// Seeded random machines, flags and strategies, with each geometry of the family.
#include "engine/base/random.h"
#include "tests/numa/machine.h"
#include "tests/options.h"
#include "tests/place/sketch.h"

typedef struct {
    const char *name;
    int hidden, layers, query_heads, kv_heads, value_heads, width, experts, active;
    bool tied;
    double millions; // of published parameters, less vision and MTP; 0 if that is not known
} Member;

static const Member family[] = {
    {"0.8B", 1024, 24, 8, 2, 16, 3584, 0, 0, true, 873.44 - 100.6 - 20.5},
    {"2B", 2048, 24, 8, 2, 16, 6144, 0, 0, true, 2274.07 - 331.4 - 60.8},
    {"4B", 2560, 32, 16, 4, 32, 9216, 0, 0, true, 4659.87 - 333.5 - 120.6},
    {"9B", 4096, 32, 16, 4, 32, 12288, 0, 0, false, 9653.10 - 456.0 - 243.3},
    {"27B", 5120, 64, 24, 4, 48, 17408, 0, 0, false, 27781.43 - 460.7 - 424.7},
    {"35B-A3B", 2048, 40, 16, 2, 32, 512, 256, 8, false, 35951.82 - 446.6 - 844.6},
    {"122B-A10B", 3072, 48, 32, 2, 64, 1024, 256, 8, false, 125086.50 - 451.3 - 2523.7},
    {"397B-A17B", 4096, 60, 32, 2, 64, 1024, 512, 10, false, 403397.93 - 456.0 - 6595.6},
    {"2.4T-A95B", 8192, 92, 64, 4, 128, 2048, 512, 10, false, 0},
};

static void prepare(Runtime *runtime, const Member *m) {
    char *overrides = mem_format(
        "{\"architectures\": [\"Qwen3_5%sForCausalLM\"], \"hidden_size\": %d, "
        "\"num_hidden_layers\": %d,"
        "\"num_attention_heads\": %d, \"num_key_value_heads\": %d, \"linear_num_value_heads\": %d,"
        "\"intermediate_size\": %d, \"moe_intermediate_size\": %d, "
        "\"shared_expert_intermediate_size\": %d,"
        "\"num_experts\": %d, \"num_experts_per_tok\": %d, \"tie_word_embeddings\": %s}",
        m->experts ? "Moe" : "", m->hidden, m->layers, m->query_heads, m->kv_heads, m->value_heads,
        m->width, m->width, m->width, m->experts, m->active, m->tied ? "true" : "false");
    sketch_prepare(runtime, overrides, NULL);
    free(overrides);
}

// What one replica holds. Each rectangle of a tensor adds a product of differences of random
// values at its edges, so two sets of rectangles agree only if they cover each element as often.
typedef struct {
    uint64_t fingerprint;
    double elements;
} Cover;

static uint64_t edge(uint64_t tensor, uint64_t at) {
    return random_bits(&(Random){tensor + at * 0xD1B54A32D192ED03});
}

static void cover_matrix(const MatrixSource *source, Cover *cover) {
    const Matrix *matrix = source->matrix;
    const int first = source->first_column;
    int next_panel = 0;
    for (const Shard *shard = matrix->shards; shard < matrix->shards + matrix->shard_count;
         shard++) {
        assert_in_range(shard->team, source->model->teams.begin, source->model->teams.end - 1);
        assert_int_equal(shard->panels.begin, next_panel);
        next_panel = shard->panels.end;
        for (int i = 0; i < MAX_PIECES; i++) {
            const StoredRows *piece = &source->pieces[i];
            const Range rows = source_piece_rows(source, i, shard->panels);
            const uint64_t id = piece->weights ? piece->weights->matrix.id : 0;
            cover->fingerprint +=
                (edge(id, piece->first_row + rows.end) - edge(id, piece->first_row + rows.begin)) *
                (edge(~id, first + matrix->columns) - edge(~id, first));
            cover->elements += (double)range_size(rows) * matrix->columns;
        }
    }
}

// `copied` gets the matrices that the plan marks so, and `once` all others.
static void cover_replica(const Placement *placement, int replica, Cover *once, Cover *copied) {
    *once = *copied = (Cover){0};
    for (size_t i = 0; i < placement->sources.matrix_count; i++) {
        const MatrixSource *source = &placement->sources.matrices[i];
        if (source->model == placement->replicas[replica].model)
            cover_matrix(source, source->copied ? copied : once);
    }
}

// On one node nothing is cut. The published total shows that this is the whole model.
static Cover cover_uncut(Runtime *runtime, const Member *member) {
    machine_of("1", &runtime->settings.topology);
    runtime->settings.request = (PlanRequest){0};
    const Placement *placement = sketch_place(runtime, STRATEGY_SLICE);
    Cover whole, copied;
    cover_replica(placement, 0, &whole, &copied);
    assert_true(copied.elements == 0);
    double elements = whole.elements;
    for (size_t i = 0; i < placement->sources.vector_count; i++)
        elements += (double)placement->sources.vectors[i].stored_count;
    assert_true(member->millions == 0 || fabs(elements * 1e-6 - member->millions) < 0.11);
    return whole;
}

static void assert_owned_once(const Placement *placement, const Member *member, Cover whole) {
    for (int r = 0; r < placement->plan.replica_count; r++) {
        Cover once, copied;
        cover_replica(placement, r, &once, &copied);
        const int slices = placement->replicas[r].model->parts->group->slices;
        assert_true(once.elements + copied.elements / slices == whole.elements);
        assert_true(once.fingerprint * slices + copied.fingerprint == whole.fingerprint * slices);
        // Only routers are copied.
        const double routers =
            member->experts ? member->layers * (member->experts + 1.0) * member->hidden : 0;
        assert_true(copied.elements == (slices > 1 ? slices * routers : 0));
    }
}

// Either loading is refused, or weights, workspace and full caches fit on every node. Returns
// which.
static bool assert_memory_is_respected(const Runtime *runtime) {
    const Placement *placement = runtime->placement;
    const Topology *topology = &runtime->settings.topology;
    if (!placement->fits) {
        assert_fails(placement_check_nodes(placement, &error), STATUS_NO_MEMORY, " needs ");
        return false;
    }
    Capacity capacity;
    assert_ok(capacity_plan(&(EngineOptions){0}, 262144, capacity_needs(placement, SIZE_MAX),
                            &capacity, &error));

    double used[MAX_NODES] = {0};
    for (size_t i = 0; i < placement->sources.matrix_count; i++) {
        const Matrix *matrix = placement->sources.matrices[i].matrix;
        for (const Shard *s = matrix->shards; s < matrix->shards + matrix->shard_count; s++)
            used[placement->plan.teams[s->team].node->id] +=
                2.0 * PANEL_ROWS * range_size(s->panels) * matrix->columns;
    }
    for (int team = 0; team < placement->plan.team_count; team++) {
        const TeamLoad *load = &placement->loads[team];
        used[placement->plan.teams[team].node->id] += (double)load->workspace +
                                                      load->page * capacity.page_count +
                                                      load->slot * capacity.max_num_seqs;
    }
    for (int node = 0; node < topology->node_count; node++)
        assert_true(used[node] <= (double)topology->nodes[node].memory);
    return true;
}

static void assert_cpus_are_not_shared(const Plan *plan) {
    bool taken[MAX_CPUS] = {0};
    for (const Team *team = plan->teams; team < plan->teams + plan->team_count; team++) {
        assert_in_range(team->threads, 1, team->cpu_count);
        for (int i = 0; i < team->cpu_count; i++) {
            assert_false(taken[team->cpus[i]]);
            taken[team->cpus[i]] = true;
        }
    }
}

// Up to four sockets of up to three nodes, half of the time alike, with memory near what is needed.
static void draw_machine(Random *random, double weight_bytes, PlacementSettings *settings) {
    const int sockets = 1 + random_below(random, 4), usual_nodes = 1 + random_below(random, 3);
    const int usual_cores = 3 + random_below(random, 41);
    const bool alike = random_below(random, 2);
    Buffer shape = {0};
    for (int socket = 0; socket < sockets; socket++) {
        const int nodes = alike ? usual_nodes : 1 + random_below(random, 3);
        for (int node = 0; node < nodes; node++)
            buffer_printf(&shape, "%s%d",
                          node > 0     ? ","
                          : socket > 0 ? "/"
                                       : "",
                          alike || shape.size == 0
                              ? usual_cores + random_below(random, 2)
                              : random_below(random, 5) * random_below(random, 12));
    }
    Topology *topology = &settings->topology;
    machine_of(shape.data, topology);
    buffer_free(&shape);

    for (Node *node = topology->nodes; node < topology->nodes + topology->node_count; node++) {
        node->memory =
            (size_t)((0.6 + 3 * random_unit(random)) * weight_bytes / topology->node_count) +
            (256 << 20);
        node->bandwidth *= alike ? 1 : 0.5 + random_unit(random);
    }
    settings->request = (PlanRequest){
        .threads = random_below(random, 5) == 0 ? 3 : 0,
        .sockets = random_below(random, 5) == 0 ? 1 + random_below(random, 3) : 0,
        .replicas = random_below(random, 6) == 0 ? 2 + random_below(random, 2) : 0,
    };
}

TEST(every_row_has_one_owner_and_no_node_overflows) {
    Random random = {20};
    int cases = 0, fitted = 0, sliced = 0;
    for (const Member *member = family; member < family + COUNT_OF(family); member++) {
        Runtime runtime;
        prepare(&runtime, member);
        const Cover whole = cover_uncut(&runtime, member);
        // The large MoEs take longer to lay out, so they get fewer machines.
        for (int i = 0; i < (member->experts == 0 ? 60 : member->experts == 256 ? 12 : 4); i++) {
            placement_free(&runtime.placement);
            draw_machine(&random, 2 * whole.elements, &runtime.settings);
            const Placement *placement = sketch_place(&runtime, nth_strategy(i));
            assert_owned_once(placement, member, whole);
            assert_cpus_are_not_shared(&placement->plan);
            fitted += assert_memory_is_respected(&runtime);
            sliced += placement->plan.groups[0].slices > 1;
            cases++;
        }
        runtime_close(&runtime);
    }
    print_message("%d cases: %d fit, %d are sliced\n", cases, fitted, sliced);
    assert_in_range(fitted, cases / 4, cases - cases / 10);
    assert_in_range(sliced, cases / 20, cases);
}

TEST(a_node_that_is_short_of_memory_gets_less_work) {
    Runtime runtime;
    prepare(&runtime, &family[3]); // 16.7 GiB
    machine_of("8,8", &runtime.settings.topology);
    runtime.settings.request = (PlanRequest){0};
    runtime.settings.topology.nodes[0].memory = (size_t)4 << 30;
    assert_true(sketch_place(&runtime, STRATEGY_AUTO)->fits);
    assert_in_range(runtime.placement->loads[0].weights, (size_t)3 << 30, (size_t)4 << 30);
    runtime_close(&runtime);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_row_has_one_owner_and_no_node_overflows),
        cmocka_unit_test(a_node_that_is_short_of_memory_gets_less_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
