#include "engine/place/footprint.h"

#include "engine/base/random.h"
#include "engine/model/onednn_prefill.h"

typedef struct {
    const Plan *plan;
    TeamLoad *loads;
    double phase[MAX_TEAMS]; // bytes that each team reads before the next barrier
    double device_phase;     // and that the device reads
    double seconds;
    int round_trips;
    int slices; // that share the device
} StepCost;

static void read_matrix(StepCost *step, const Matrix *matrix, double times) {
    step->device_phase += times * step->slices * (double)matrix_device_bytes(matrix);
    for (const Shard *s = matrix->shards; s < matrix->shards + matrix->shard_count; s++) {
        step->phase[s->team] += times * (double)shard_bytes(matrix, s);
        step->loads[s->team].shards++;
    }
}

// Returns how long it took.
static double take_phase(StepCost *step) {
    double slowest = 0;
    if (step->device_phase > 0) {
        slowest = ROUND_TRIP_SECONDS + step->device_phase / DEVICE_BANDWIDTH;
        step->device_phase = 0;
        step->round_trips++;
    }
    for (int team = 0; team < step->plan->team_count; team++) {
        slowest = fmax(slowest, step->phase[team] / step->plan->teams[team].bandwidth);
        step->loads[team].read += step->phase[team];
        step->phase[team] = 0;
    }
    return slowest;
}

static void end_phase(StepCost *step) {
    step->seconds += take_phase(step);
}

static void walk_mixer(StepCost *step, const Layer *layer, const Cache *cache) {
    if (layer->kind == LAYER_ATTENTION) {
        read_matrix(step, &layer->attention.q, 1);
        read_matrix(step, &layer->attention.k, 1);
        read_matrix(step, &layer->attention.v, 1);
        end_phase(step);
        read_matrix(step, &layer->attention.out, 1);
    } else {
        read_matrix(step, &layer->delta.qkv, 1);
        read_matrix(step, &layer->delta.z, 1);
        read_matrix(step, &layer->delta.a, 1);
        read_matrix(step, &layer->delta.b, 1);
        end_phase(step);
        for (int team = cache->teams.begin; team < cache->teams.end; team++) // read and written
            step->phase[team] = 2.0 * (double)cache->homes[team].layer_bytes;
        end_phase(step);
        read_matrix(step, &layer->delta.out, 1);
    }
    end_phase(step);
}

static void walk_ffn(StepCost *step, const Layer *layer, const FfnConfig *ffn) {
    read_matrix(step, &layer->router, 1);
    read_matrix(step, &layer->dense.gate_up, 1);
    end_phase(step);
    read_matrix(step, &layer->dense.down, 1);
    if (!layer->dense.down.device_stream ||
        step->plan->strategy == STRATEGY_EXPERT) // or else they overlap
        end_phase(step);

    for (int e = 0; e < ffn->experts; e++) {
        const double chance = (double)ffn->active_experts / ffn->experts;
        read_matrix(step, &layer->experts[e].gate_up, chance);
        read_matrix(step, &layer->experts[e].down, chance);
    }
    const double seconds = take_phase(step);
    step->seconds += step->plan->strategy == STRATEGY_EXPERT ? 0 : seconds;
}

// With whole experts, a layer waits for the team that drew the most. This is the mean of that wait
// under uniform routing.
static double whole_expert_seconds(const Model *model) {
    enum {
        DRAWS = 1000
    };
    const FfnConfig *ffn = &model->config.ffn;
    int teams[MAX_EXPERTS] = {0};
    double seconds[MAX_EXPERTS] = {0};
    for (const Part *part = model->parts; part < model->parts + model_part_count(model); part++) {
        for (int e = 0; e < ffn->experts; e++) {
            const Expert *expert = &part->layers[0].experts[e];
            if (expert->down.shard_count == 0)
                continue;
            teams[e] = expert->down.shards->team;
            seconds[e] = (double)(shard_bytes(&expert->gate_up, expert->gate_up.shards) +
                                  shard_bytes(&expert->down, expert->down.shards)) /
                         model->plan->teams[teams[e]].bandwidth;
        }
    }

    Random random = {0};
    double total = 0;
    for (int draw = 0; draw < DRAWS; draw++) {
        double busy[MAX_TEAMS] = {0}, longest = 0;
        for (int e = 0, wanted = ffn->active_experts; wanted > 0; e++) {
            if (random_below(&random, ffn->experts - e) < wanted) {
                longest = fmax(longest, busy[teams[e]] += seconds[e]);
                wanted--;
            }
        }
        total += longest;
    }
    return total / DRAWS;
}

// One ends each phase. A mixer has five.
static int layer_barriers(const Part *part, const Layer *layer) {
    return 5 + (!layer->experts ? 2 : sums_experts_by_columns(part, layer) ? 3 : 4);
}

static void add_memory(const Replica *replica, int p, bool with_onednn, TeamLoad *loads) {
    const Workspace *workspace = &replica->workspaces[p];
    const Cache *cache = &replica->caches[p];
    for (int team = cache->teams.begin; team < cache->teams.end; team++)
        loads[team] = (TeamLoad){
            .weights = replica->model->regions[team].used +
                       (with_onednn ? onednn_prefill_bytes(workspace->part, team) : 0),
            .workspace =
                workspace->team_regions[team].used +
                (workspace->shared.used + device_stream_bytes(&workspace->part->device_stream)) /
                    range_size(cache->teams),
            .page = (double)cache->page_bytes * cache->homes[team].page_share,
            .slot = (double)cache_slot_bytes(cache, team),
        };
}

TokenCost footprint_measure(const Replica *replica, bool with_onednn, TeamLoad loads[MAX_TEAMS]) {
    const Model *model = replica->model;
    const Plan *plan = model->plan;
    const bool is_pipeline = model_is_pipeline(model);
    StepCost step = {.plan = plan, .loads = loads};
    TokenCost cost = {0};
    // One after the embedding, two after the head, and a pipeline's ticks.
    const int barriers_of_all = 3 + (is_pipeline ? model_part_count(model) : 0);

    // Slices work at the same time, and a pipeline's stages one after another.
    for (int p = 0; p < model_part_count(model); p++) {
        const Part *part = &model->parts[p];
        add_memory(replica, p, with_onednn, loads);
        step.seconds = 0;
        step.slices = part->group->slices;
        step.round_trips = is_pipeline ? step.round_trips : 0;
        int barriers = is_pipeline && p > 0; // when a stage takes over
        for (const Layer *layer = part->layers; layer < part->layers + part->config.layer_count;
             layer++) {
            walk_mixer(&step, layer, &replica->caches[p]);
            walk_ffn(&step, layer, &part->config.ffn);
            barriers += layer_barriers(part, layer);
        }
        cost.seconds = is_pipeline ? cost.seconds + step.seconds : fmax(cost.seconds, step.seconds);
        cost.barriers = is_pipeline ? cost.barriers + barriers : barriers;
        cost.exchanges = part->group->slices > 1 ? 2 * part->config.layer_count : 0;
    }
    cost.barriers += barriers_of_all;
    if (plan_sockets(plan, model->teams) > 1)
        cost.cross_barriers =
            model_part_count(model) > 1 ? barriers_of_all + cost.exchanges : cost.barriers;

    step.slices = 1;
    if (model->head.shards != model->embedding.shards)
        read_matrix(&step, &model->embedding, 0);
    read_matrix(&step, &model->head, 1);
    cost.seconds += take_phase(&step);
    cost.round_trips = step.round_trips;
    if (plan->strategy == STRATEGY_EXPERT && model->config.ffn.experts > 0)
        cost.seconds += model->config.layer_count * whole_expert_seconds(model);
    const int threads = plan_threads(plan, model->parts->group->teams);
    cost.seconds += (cost.barriers - cost.cross_barriers) * barrier_seconds(threads, 1) +
                    cost.cross_barriers * CROSS_SOCKET_BARRIER_SECONDS + SERIAL_SECONDS;
    return cost;
}
