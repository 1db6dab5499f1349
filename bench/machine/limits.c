// What an engine runs on, and the limits of that.
#include <stdio.h>

#include "bench/machine/limits.h"
#include "bench/machine/peak.h"
#include "engine/base/clock.h"
#include "engine/files/model_files.h"
#include "engine/runtime/runtime.h"
#include "numa/bandwidth.h"
#include "numa/probe.h"

_Static_assert((int)READ_PATTERNS <= (int)MAX_READ_STREAMS, "each pattern can be measured");

enum {
    MAX_PEAK_ROUNDS = 8192, // between looks at the clock
    // Small, normal numbers as FP32 and as BF16. A core that multiplies zeros draws less power, and
    // may run faster.
    PEAK_FACTOR = 0x3B9D3C47,
};

static const double least_bytes_a_thread = 128e6; // or waking the threads would show

EngineFacts engine_facts(const Engine *engine) {
    return runtime_facts(engine_runtime(engine));
}

EngineFacts runtime_facts(const Runtime *runtime) {
    const Plan *plan = &runtime->placement->plan;
    const Range teams = {0, plan->team_count};
    EngineFacts facts = {
        .kernels = runtime->tier->name,
        .placement = plan->strategy,
        .threads = plan_threads(plan, teams),
        .sockets = plan_sockets(plan, teams),
        .replicas = plan->replica_count,
        .is_emulated = !runtime->settings.topology.is_real,
        .weight_bytes = placement_weight_bytes(runtime->placement),
    };
    snprintf(facts.cpu_name, sizeof facts.cpu_name, "%s", probe_settings().cpu_name);
    for (const Team *team = plan->teams; team < plan->teams + plan->team_count; team++) {
        facts.nodes += team == plan->teams || team->node != team[-1].node;
        if (team->node->socket == plan->teams->node->socket)
            facts.first_socket_threads += team->threads;
    }
    return facts;
}

const char *engine_gguf_file(const Engine *engine) {
    const char *path = engine_runtime(engine)->folder;
    return model_is_gguf(path) && !hub_lacks_weights(engine_runtime(engine)->files) ? path : NULL;
}

typedef struct {
    const Kernels *kernels;
    PeakLoop *loop;
    double end;
    _Atomic uint64_t operations;
} Burst;

static void compute_until_end(const Worker *worker, void *context) {
    (void)worker;
    Burst *burst = context;
    burst->kernels->begin_thread();
    PeakSums sums;
    double operations = 0;
    for (int rounds = 1; rounds == 1 || clock_seconds() < burst->end;
         rounds = MIN(2 * rounds, MAX_PEAK_ROUNDS))
        operations += burst->loop(rounds, PEAK_FACTOR, &sums);
    burst->operations += (uint64_t)operations;
}

static double measure_peak(Pool *pool, const Kernels *kernels, PeakLoop *loop, double seconds) {
    const double start = clock_seconds();
    Burst burst = {.kernels = kernels, .loop = loop, .end = start + seconds};
    pool_run(pool, compute_until_end, &burst);
    return (double)burst.operations / (clock_seconds() - start);
}

// One pool spans all the replicas, so that they load the machine at the same time.
MachineLimits engine_measure_limits(const Engine *engine, int round, double spell_seconds) {
    const Runtime *runtime = engine_runtime(engine);
    const Plan *plan = &runtime->placement->plan;
    Region regions[MAX_TEAMS];
    for (int r = 0; r < plan->replica_count; r++) {
        const Model *model = runtime->placement->replicas[r].model;
        for (int team = model->teams.begin; team < model->teams.end; team++)
            regions[team] = model->regions[team];
    }
    Pool *pool = pool_create(plan, (Range){0, plan->group_count});
    const size_t bytes = (size_t)fmax(engine_decode_bytes(engine, 1, 0, &(Routing){0}),
                                      least_bytes_a_thread * pool->thread_count);
    bandwidth_measure(pool, regions, 0, 1, 0); // starts the threads

    MachineLimits limits = {0};
    for (int i = 0; i < READ_PATTERNS; i++)
        limits.read[i] = bandwidth_measure(pool, regions, bytes, i + 1, round * READ_PATTERNS + i);
    for (Arithmetic kind = 0; kind < ARITHMETIC_COUNT; kind++) {
        PeakLoop *loop = peak_loop(runtime->tier, kind);
        limits.peak[kind] = loop ? measure_peak(pool, &runtime->kernels, loop, spell_seconds) : 0;
    }
    pool_leave();
    pool_destroy(&pool);
    return limits;
}
