// Makes up the batches of a rehearsal, and runs them on the simulator.
#include "bench/machine/rehearsal_internal.h"

#include <stdlib.h>

#include "bench/machine/limits.h"
#include "engine/base/random.h"
#include "engine/model/drafts.h"
#include "numa/probe.h"

_Static_assert((int)PHASE_COUNT <= (int)MAX_LABELS, "each phase labels its barriers");

static Status check_options(const EngineOptions *options, Error *error) {
    const char *flag = options->offload                       ? "--offload"
                       : options->speculative_config          ? "--speculative-config"
                       : options->prefill_gemm == GEMM_ONEDNN ? "--prefill-gemm onednn"
                                                              : NULL;
    if (flag)
        return FAIL(error, STATUS_UNSUPPORTED,
                    "a rehearsal cannot project %s; leave it out, or add --no-rehearse", flag);
    return STATUS_OK;
}

// A core's bandwidth, and then each team's.
static Status measure_bandwidth(Rehearsal *rehearsal, Error *error) {
    const Topology *topology = &rehearsal->runtime.settings.topology;
    Plan *plan = &rehearsal->runtime.placement->plan;
    Topology one_core = *topology;
    one_core.cpu_quota = 1;
    Bandwidth of_core, of_node;
    TRY(probe_bandwidth(&one_core, (int)(plan->teams->node - topology->nodes), &of_core, error));
    rehearsal->settings.core_bandwidth = of_core.median;
    for (Team *team = plan->teams; team < plan->teams + plan->team_count; team++) {
        int pieces = 0;
        for (const Team *other = plan->teams; other < plan->teams + plan->team_count; other++)
            pieces += other->node == team->node;
        TRY(probe_bandwidth(topology, (int)(team->node - topology->nodes), &of_node, error));
        team->bandwidth = fmin(of_node.median / pieces, of_core.median * team->threads);
    }
    return STATUS_OK;
}

static void state_assumptions(Rehearsal *rehearsal) {
    const Runtime *runtime = &rehearsal->runtime;
    Buffer *out = &rehearsal->assumptions;
    buffer_printf(out, "%s ",
                  rehearsal->timings
                      ? "Kernels take what they take on this CPU with their data in its cache."
                      : "Kernels take the stated cycles of a Xeon 6 core at 2.5 GHz, whose tiles "
                        "do 640 G multiply-adds a second.");
    buffer_printf(
        out,
        "A core reads %.0f GB/s and the first node %.0f, as %s, and reading overlaps arithmetic. A "
        "line from another core takes %.0f ns, from another node %.0f and from another socket "
        "%.0f. A barrier takes up to %.0f us, or %.0f across sockets, and %.0f us pass between "
        "steps.",
        rehearsal->settings.core_bandwidth * 1e-9, runtime->placement->plan.teams->bandwidth * 1e-9,
        runtime->settings.topology.is_real ? "measured" : "assumed", line_seconds[FROM_CORE] * 1e9,
        line_seconds[FROM_NODE] * 1e9, line_seconds[FROM_SOCKET] * 1e9, BARRIER_SECONDS * 1e6,
        CROSS_SOCKET_BARRIER_SECONDS * 1e6, SERIAL_SECONDS * 1e6);
    if (runtime->config.ffn.experts > 0)
        buffer_printf(out, " The busiest expert of a layer gets %.1f times the mean.",
                      runtime->imbalance);
}

static Status prepare(Rehearsal *rehearsal, const EngineOptions *options, Error *error) {
    Runtime *runtime = &rehearsal->runtime;
    TRY(check_options(options, error));
    runtime->is_rehearsal = true;
    TRY(runtime_prepare(runtime, options, error));
    TRY(runtime_place(runtime, options, error));
    TRY(placement_check_nodes(runtime->placement, error));

    rehearsal->settings =
        (SimulatorSettings){.core_bandwidth = CORE_BANDWIDTH, .last_label = PHASE_SAMPLING};
    if (runtime->settings.topology.is_real)
        TRY(measure_bandwidth(rehearsal, error));
    if (tier_can_run(runtime->tier))
        rehearsal->timings = warm_timings_create(&runtime->kernels);
    else if (runtime->tier != tier_named("amx"))
        return FAIL(error, STATUS_UNSUPPORTED,
                    "this CPU cannot time --isa %s, and only amx has stated costs; use that, or "
                    "leave --isa out",
                    runtime->tier->name);
    state_assumptions(rehearsal);

    // Little of this memory is ever touched.
    runtime->placement->plan.bound = runtime->placement->plan.huge_pages = false;
    return placement_map(runtime->placement, 0, 0, error);
}

Status rehearsal_open(const EngineOptions *options, Rehearsal **rehearsal, Error *error) {
    *rehearsal = mem_alloc(1, sizeof **rehearsal);
    const Status status = prepare(*rehearsal, options, error);
    if (status != STATUS_OK)
        rehearsal_close(rehearsal);
    return status;
}

void rehearsal_close(Rehearsal **rehearsal) {
    if (!*rehearsal)
        return;
    warm_timings_destroy(&(*rehearsal)->timings);
    buffer_free(&(*rehearsal)->assumptions);
    runtime_close(&(*rehearsal)->runtime);
    free(*rehearsal);
    *rehearsal = NULL;
}

EngineFacts rehearsal_facts(const Rehearsal *rehearsal) {
    return runtime_facts(&rehearsal->runtime);
}

const char *rehearsal_assumptions(const Rehearsal *rehearsal) {
    return rehearsal->assumptions.data;
}

// Steps

// Some requests, each with as many tokens at the same position.
typedef struct {
    int requests, position, tokens;
    bool is_scored;
    double times; // that such a step is taken
    int drafts;   // among the tokens of a lone request
} StepShape;

static int pages_of(StepShape shape) {
    return CEIL_DIV(shape.position + shape.tokens, PAGE_TOKENS);
}

static Status map_caches(const Rehearsal *rehearsal, StepShape shape, Error *error) {
    const Placement *placement = rehearsal->runtime.placement;
    const Replica *replica = placement->replicas;
    const double pages = (double)shape.requests * pages_of(shape);
    bool fits = pages <= INT32_MAX;
    for (int team = replica->model->teams.begin; team < replica->model->teams.end; team++) {
        const TeamLoad *load = &placement->loads[team];
        fits &= (double)(load->weights + load->workspace) + pages * load->page +
                    shape.requests * load->slot <=
                (double)placement->plan.teams[team].memory;
    }
    if (!fits)
        return FAIL(error, STATUS_NO_MEMORY,
                    "the machine has no room for %d requests of %d tokens; give fewer or shorter",
                    shape.requests, shape.position + shape.tokens);
    for (int p = 0; p < model_part_count(replica->model); p++) {
        cache_unmap(&replica->caches[p]);
        TRY(cache_map(&replica->caches[p], (int)pages, shape.requests, error));
    }
    return STATUS_OK;
}

// A sampler finds the maximum and the sum of each block of logits, and then picks among the blocks.
static void reduce_logits(void *context, int index, float *logits, int part, int parts) {
    (void)index;
    const Replica *replica = context;
    const Range ids =
        range_share((Range){0, replica->model->config.vocab_size}, VECTOR_STEP, part, parts);
    if (range_size(ids) > 0)
        replica->kernels->gate_silu(logits + ids.begin, logits + ids.begin,
                                    ROUND_UP(range_size(ids), VECTOR_STEP));
}

static void read_logits(void *context, int index, const float *logits) {
    (void)index, (void)logits;
    count_work(WORK_TOP_K, ((const Replica *)context)->model->config.vocab_size / 128);
}

// The requests took their pages by turns.
static Batch make_batch(Replica *replica, StepShape shape, Arena *arena) {
    const int rows = shape.requests * shape.tokens, page_count = pages_of(shape);
    Token *tokens = arena_alloc(arena, rows, sizeof *tokens);
    Segment *segments = arena_alloc(arena, shape.requests, sizeof *segments);
    int *scored = arena_alloc(arena, rows, sizeof *scored);
    Random random = {0};
    for (int row = 0; row < rows; row++)
        tokens[row] = random_below(&random, replica->model->config.vocab_size);
    for (int i = 0; i < shape.requests; i++) {
        int *pages = arena_alloc(arena, page_count, sizeof *pages);
        for (int page = 0; page < page_count; page++)
            pages[page] = page * shape.requests + i;
        segments[i] = (Segment){{i * shape.tokens, (i + 1) * shape.tokens},
                                shape.position,
                                pages,
                                .slot = i,
                                .drafts = shape.drafts};
        scored[i] = segments[i].rows.end - 1;
    }
    for (int i = 0; i < shape.drafts; i++)
        scored[1 + i] = i;
    return (Batch){tokens,         rows,    segments,
                   shape.requests, scored,  shape.is_scored ? shape.requests + shape.drafts : 0,
                   read_logits,    replica, .reduce_logits = reduce_logits};
}

static void add_report(Projection *projection, const SimulatorReport *report, StepShape shape) {
    const double times = shape.times;
    projection->steps += (int)times;
    projection->tokens += (int)times * shape.requests * shape.tokens;
    projection->barriers += (int)times * report->barriers;
    projection->cross_socket_barriers += (int)times * report->cross_socket_barriers;
    projection->serial_seconds += times * SERIAL_SECONDS;
    projection->seconds += times * SERIAL_SECONDS;
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        const PhaseProjection *more = &report->phases[phase];
        PhaseProjection *sum = &projection->phases[phase];
        const double seconds = sum->seconds + times * more->seconds;
        if (seconds > 0)
            sum->working = (sum->working * sum->seconds + times * more->working) / seconds;
        sum->seconds = seconds;
        counters_add(&sum->mean, &more->mean, times);
        counters_add(&sum->most, &more->most, times);
        projection->seconds += times * more->seconds;
    }
}

static Status add_step(Rehearsal *rehearsal, StepShape shape, Projection *projection,
                       Error *error) {
    Runtime *runtime = &rehearsal->runtime;
    Replica *replica = runtime->placement->replicas;
    if (shape.position + shape.tokens > runtime->input.wanted_tokens)
        return FAIL(error, STATUS_INVALID,
                    "a request of %d tokens is longer than the context of %d; lower --input-len",
                    shape.position + shape.tokens, runtime->input.wanted_tokens);
    TRY(map_caches(rehearsal, shape, error));
    Simulator *simulator;
    TRY(simulator_create(replica->pool, &rehearsal->settings, &simulator, error));
    for (int p = 0; p < model_part_count(replica->model); p++) {
        const Workspace *workspace = &replica->workspaces[p];
        const Range teams = workspace->part->group->teams;
        simulator_track(simulator, &workspace->shared);
        for (int team = teams.begin; team < teams.end; team++)
            simulator_track(simulator, &workspace->team_regions[team]);
    }

    Arena arena = {0};
    const Batch batch = make_batch(replica, shape, &arena);
    const Kernels counting = counting_begin(&runtime->kernels, rehearsal->timings);
    replica->kernels = &counting;
    replica_forward(replica, &batch);
    if (shape.drafts > 0)
        replica_commit(replica, &batch, &(Outcome){shape.drafts, NULL}, NULL);
    replica->kernels = &runtime->kernels;
    projection->threads = replica->pool->thread_count;
    add_report(projection, simulator_report(simulator), shape);
    arena_free(&arena);
    simulator_destroy(&simulator);
    return STATUS_OK;
}

// A chunk's time grows evenly with its position, so the middle one stands for all but the last.
Status rehearsal_prefill(Rehearsal *rehearsal, int length, Projection *projection, Error *error) {
    const int chunk = rehearsal->runtime.input.max_rows, before = (length - 1) / chunk;
    *projection = (Projection){0};
    if (before > 0)
        TRY(add_step(rehearsal, (StepShape){1, (before - 1) * chunk / 2, chunk, false, before, 0},
                     projection, error));
    return add_step(rehearsal, (StepShape){1, before * chunk, length - before * chunk, true, 1, 0},
                    projection, error);
}

Status rehearsal_decode(Rehearsal *rehearsal, int streams, int context, Projection *projection,
                        Error *error) {
    *projection = (Projection){0};
    if (streams > rehearsal->runtime.input.max_rows)
        return FAIL(error, STATUS_NO_MEMORY,
                    "a step has no room for %d requests; raise --max-num-batched-tokens", streams);
    return add_step(rehearsal, (StepShape){streams, context, 1, true, 1, 0}, projection, error);
}

Status rehearsal_check(Rehearsal *rehearsal, int drafts, int context, Projection *projection,
                       Error *error) {
    *projection = (Projection){0};
    return add_step(rehearsal, (StepShape){1, context, 1 + drafts, true, 1, drafts}, projection,
                    error);
}
