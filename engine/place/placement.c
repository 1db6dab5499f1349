#include "engine/place/placement.h"

#include "engine/load/tensor_table.h"
#include "engine/load/weights.h"

enum {
    MAX_REWEIGHINGS = 8
};

size_t team_least_bytes(const TeamLoad *load) {
    return load->weights + load->workspace + (size_t)(load->page + load->slot);
}

static void clear(Placement *placement) {
    for (int r = 0; r < placement->plan.replica_count; r++)
        replica_free(&placement->replicas[r]);
    sources_free(&placement->sources);
}

void placement_free(Placement **placement) {
    if (*placement)
        clear(*placement);
    free(*placement);
    *placement = NULL;
}

static Status lay_out(const PlacementInput *input, Placement *placement, Error *error) {
    const Plan *plan = &placement->plan;
    for (int r = 0; r < plan->replica_count; r++) {
        Model *model = model_create(input->config, plan, r);
        replica_describe(&placement->replicas[r], model, input->kernels,
                         input->exact ? FLOAT_F32 : FLOAT_BF16, input->max_rows);
        TRY(tensor_table_read(model, input->tensors, &placement->sources, error));
    }
    weights_place(&placement->sources, input->kernels, input->exact);

    placement->cost = (TokenCost){0};
    for (int r = 0; r < plan->replica_count; r++) {
        const TokenCost cost =
            footprint_measure(&placement->replicas[r], input->with_onednn, placement->loads);
        if (cost.seconds > placement->cost.seconds)
            placement->cost = cost;
    }
    placement->fits = true;
    for (int team = 0; team < plan->team_count; team++)
        placement->fits &= team_least_bytes(&placement->loads[team]) <= plan->teams[team].memory;
    return STATUS_OK;
}

// False if some replica is too large for all its nodes together, so that no shift can help.
static bool lighten_full_teams(Placement *placement) {
    Plan *plan = &placement->plan;
    for (int r = 0; r < plan->replica_count; r++) {
        const Range teams = plan_teams(plan, plan->replicas[r]);
        double room = 0;
        for (int team = teams.begin; team < teams.end; team++)
            room += (double)plan->teams[team].memory -
                    (double)team_least_bytes(&placement->loads[team]);
        if (room < 0)
            return false;
    }
    for (int team = 0; team < plan->team_count; team++) {
        // It aims below the limit, to leave the caches some room.
        const double ratio =
            (double)plan->teams[team].memory / (double)team_least_bytes(&placement->loads[team]);
        if (ratio < 1)
            plan_reweigh(plan, team, fmax(0.85 * ratio, 1e-3));
    }
    return true;
}

static Status place(const PlacementInput *input, Strategy strategy, Placement *placement,
                    Error *error) {
    TRY(plan_create(&input->settings->topology, &input->settings->request,
                    model_workload(input->config), strategy, &placement->plan, error));
    TRY(lay_out(input, placement, error));
    for (int i = 0; i < MAX_REWEIGHINGS && !placement->fits && lighten_full_teams(placement); i++) {
        clear(placement);
        TRY(lay_out(input, placement, error));
    }
    return STATUS_OK;
}

// A rival must be clearly faster: the cost model is rough.
static bool is_better(const Placement *rival, const Placement *best) {
    return rival->fits && (!best->fits || rival->cost.seconds < 0.98 * best->cost.seconds);
}

Status placement_create(const PlacementInput *input, Strategy strategy, Placement **placement,
                        Error *error) {
    const bool is_auto = strategy == STRATEGY_AUTO;
    *placement = mem_alloc(1, sizeof **placement);
    Status status = place(input, is_auto ? STRATEGY_SLICE : strategy, *placement, error);

    // On one node, all strategies come to the same.
    const bool has_rivals = is_auto && (*placement)->plan.team_count > 1;
    for (Strategy s = STRATEGY_SLICE + 1; has_rivals && s < STRATEGY_COUNT && status == STATUS_OK;
         s++) {
        Placement *rival;
        status = placement_create(input, s, &rival, error);
        if (status == STATUS_OK && is_better(rival, *placement)) {
            placement_free(placement);
            *placement = rival;
        } else {
            placement_free(&rival);
        }
    }
    if (status != STATUS_OK)
        placement_free(placement);
    return status;
}

Status placement_check_nodes(const Placement *placement, Error *error) {
    if (placement->fits)
        return STATUS_OK;
    const Plan *plan = &placement->plan;
    Buffer figures = {0};
    int listed = 0;
    for (int is_short = 1; is_short >= 0; is_short--) { // the line has room for a dozen
        for (int team = 0; team < plan->team_count && listed < 12; team++) {
            const size_t needed = team_least_bytes(&placement->loads[team]);
            if ((needed > plan->teams[team].memory) == is_short)
                buffer_printf(&figures, "%snode %d needs %.1f of %.1f", listed++ ? ", " : "",
                              plan->teams[team].node->id, gibibytes(needed),
                              gibibytes(plan->teams[team].memory));
        }
    }
    error_set(error,
              "the model does not fit in memory as `%s` places it (in GiB, %s); free some memory, "
              "allow more nodes, or use another --placement or a smaller model",
              strategy_name(plan->strategy), figures.data);
    buffer_free(&figures);
    return STATUS_NO_MEMORY;
}

Status placement_map(Placement *placement, int page_count, int slot_count, Error *error) {
    Model *models[MAX_TEAMS] = {0};
    for (int r = 0; r < placement->plan.replica_count; r++) {
        TRY(replica_map(&placement->replicas[r], page_count, slot_count, error));
        models[r] = placement->replicas[r].model;
    }
    return weights_map(&placement->sources, models, placement->plan.replica_count, error);
}

double placement_local_ratio(const Placement *placement) {
    const Plan *plan = &placement->plan;
    Region regions[MAX_TEAMS] = {0};
    int nodes[MAX_TEAMS] = {0};
    for (int r = 0; r < plan->replica_count; r++) {
        const Model *model = placement->replicas[r].model;
        for (int team = model->teams.begin; team < model->teams.end; team++) {
            regions[team] = model->regions[team];
            nodes[team] = plan->teams[team].node->id;
        }
    }
    PageCount count = {0};
    regions_count_pages(regions, nodes, plan->team_count, &count);
    return count.total > 0 ? (double)count.local / (double)count.total : NAN;
}
