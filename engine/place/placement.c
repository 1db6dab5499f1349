#include "engine/place/placement.h"

#include "engine/load/weights/tensor_table.h"
#include "engine/load/weights/weights.h"

enum {
    MAX_REWEIGHINGS = 8
};

static double fixed_bytes(const TeamLoad *load) {
    return (double)(load->weights + load->workspace);
}

static double least_bytes(const TeamLoad *load) {
    return fixed_bytes(load) + load->page + load->slot;
}

size_t placement_kv_bytes(const PlacementInput *input, const Plan *plan) {
    return input->kv_bytes_a_replica > 0 ? input->kv_bytes_a_replica * plan->replica_count
                                         : input->settings->kv_bytes_a_group * plan->group_count;
}

// A team's part of the wanted caches, with the margins that the default capacity leaves.
static double wanted_bytes(const PlacementInput *input, const Placement *placement, int team) {
    const size_t kv_bytes = placement_kv_bytes(input, &placement->plan);
    double page_bytes = 0;
    for (int i = 0; i < placement->plan.team_count; i++)
        page_bytes += placement->loads[i].page;
    const double pages = kv_bytes > 0 ? (double)kv_bytes / fmax(page_bytes, 1)
                                      : ceil((double)input->wanted_tokens / PAGE_TOKENS);
    const TeamLoad *load = &placement->loads[team];
    return 1.5 * (load->page * pages + load->slot * input->wanted_slots);
}

static void measure_room(const PlacementInput *input, Placement *placement) {
    double fixed = 0, least = 0, wanted = 0;
    placement->fits = true;
    placement->room = 1;
    for (int team = 0; team < placement->plan.team_count; team++) {
        const TeamLoad *load = &placement->loads[team];
        const double memory = (double)placement->plan.teams[team].memory;
        const double own_wanted = wanted_bytes(input, placement, team);
        placement->fits &= least_bytes(load) <= memory;
        placement->room = fmin(placement->room, (memory - fixed_bytes(load)) / fmax(own_wanted, 1));
        fixed += fixed_bytes(load);
        least += least_bytes(load);
        wanted += own_wanted;
    }
    placement->fits &= least <= (double)input->memory_limit;
    placement->room =
        fmin(placement->room, ((double)input->memory_limit - fixed) / fmax(wanted, 1));
    placement->room = placement->fits ? placement->room : 0;
}

void placement_add_workspace(Placement *placement, size_t bytes) {
    const Plan *plan = &placement->plan;
    for (int r = 0; r < plan->replica_count; r++) {
        const Range teams = plan_teams(plan, plan->replicas[r]);
        for (int team = teams.begin; team < teams.end; team++)
            placement->loads[team].workspace +=
                bytes / plan_threads(plan, teams) * plan->teams[team].threads;
    }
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
        model_fit_device_streams(model, input->precision.offload, input->precision.exact,
                                 input->max_rows);
        const Status status = tensor_table_read(model, &input->checkpoint, &input->precision,
                                                &placement->sources, error);
        replica_describe(&placement->replicas[r], model, input->kernels, input->precision.kv,
                         input->max_rows); // which then owns the model
        TRY(status);
    }
    weights_place(&placement->sources, input->kernels, input->precision.exact);

    placement->cost = (TokenCost){0};
    for (int r = 0; r < plan->replica_count; r++) {
        const TokenCost cost =
            footprint_measure(&placement->replicas[r], input->with_onednn, placement->loads);
        if (cost.seconds > placement->cost.seconds)
            placement->cost = cost;
    }
    placement_add_workspace(placement, input->tower_bytes);
    measure_room(input, placement);
    return STATUS_OK;
}

// Lightens each team that has less than the share of its wanted caches that its replica could hold
// if memory were pooled. False if there is none.
static bool lighten_full_teams(const PlacementInput *input, Placement *placement) {
    Plan *plan = &placement->plan;
    bool changed = false;
    for (int r = 0; r < plan->replica_count; r++) {
        const Range teams = plan_teams(plan, plan->replicas[r]);
        double left = 0, wanted = 0;
        for (int team = teams.begin; team < teams.end; team++) {
            left += (double)plan->teams[team].memory - fixed_bytes(&placement->loads[team]);
            wanted += wanted_bytes(input, placement, team);
        }
        for (int team = teams.begin; team < teams.end && left > 0; team++) {
            const TeamLoad *load = &placement->loads[team];
            const double caches =
                fmin(1, 0.8 * left / wanted) * wanted_bytes(input, placement, team);
            const double ratio = (double)plan->teams[team].memory / (least_bytes(load) + caches);
            if (ratio < 1)
                plan_reweigh(plan, team, fmax(0.97 * ratio, 1e-3));
            changed |= ratio < 1;
        }
    }
    return changed;
}

// Small differences do not count: they are not worth any speed.
static bool has_more_room(const Placement *a, bool b_fits, double b_room) {
    return a->fits && (!b_fits || a->room > 1.1 * b_room || (a->room >= 1 && b_room < 1));
}

static Status place(const PlacementInput *input, Strategy strategy, Placement *placement,
                    Error *error) {
    TRY(plan_create(&input->settings->topology, &input->settings->request,
                    model_workload(input->config), strategy, &placement->plan, error));
    TRY(lay_out(input, placement, error));

    // A shift may not help, as when a slice's whole socket is short. The best plan seen is kept.
    Plan best = placement->plan;
    bool best_fits = placement->fits, is_best = true;
    double best_room = placement->room;
    for (int i = 0; i < MAX_REWEIGHINGS && best_room < 1 && lighten_full_teams(input, placement);
         i++) {
        clear(placement);
        TRY(lay_out(input, placement, error));
        is_best = has_more_room(placement, best_fits, best_room);
        if (is_best) {
            best = placement->plan;
            best_fits = placement->fits;
            best_room = placement->room;
        }
    }
    if (is_best)
        return STATUS_OK;
    clear(placement);
    placement->plan = best;
    return lay_out(input, placement, error);
}

// The cost model is rough, so a near tie goes to more replicas, and else to the earlier strategy.
static bool is_better(const Placement *rival, const Placement *best) {
    if (!rival->fits || has_more_room(best, rival->fits, rival->room))
        return false;
    const double margin = rival->plan.replica_count > best->plan.replica_count ? 1.05 : 0.98;
    return has_more_room(rival, best->fits, best->room) ||
           rival->cost.seconds < margin * best->cost.seconds;
}

Status placement_create(const PlacementInput *input, Strategy strategy, Placement **placement,
                        Error *error) {
    const bool is_auto = strategy == STRATEGY_AUTO;
    *placement = mem_alloc(1, sizeof **placement);
    Status status = place(input, is_auto ? STRATEGY_SLICE : strategy, *placement, error);

    // On one node, all strategies come to the same.
    const bool has_rivals = is_auto && (*placement)->plan.team_count > 1;
    for (Strategy s = STRATEGY_SLICE + 1; has_rivals && s < STRATEGY_END && status == STATUS_OK;
         s++) {
        // --tensor-parallel-size alone asks for one copy.
        if (s == STRATEGY_REPLICA && input->settings->request.sockets > 0)
            continue;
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

size_t placement_weight_bytes(const Placement *placement) {
    size_t bytes = 0;
    for (int team = 0; team < placement->plan.team_count; team++)
        bytes += placement->loads[team].weights;
    return bytes;
}

Status placement_check_nodes(const Placement *placement, Error *error) {
    const Plan *plan = &placement->plan;
    AUTO(buffer_free) Buffer figures = {0};
    int listed = 0, short_teams = 0;
    for (int is_short = 1; is_short >= 0; is_short--) { // the line has room for ten
        for (int team = 0; team < plan->team_count && listed < 10; team++) {
            const double needed = least_bytes(&placement->loads[team]);
            const double memory = (double)plan->teams[team].memory;
            if ((needed > memory) != is_short)
                continue;
            const bool is_small = fmax(needed, memory) < 0x1p30;
            const double unit = is_small ? 0x1p20 : 0x1p30;
            buffer_printf(&figures, "%snode %d needs %.1f of %.1f %s", listed++ ? ", " : "",
                          plan->teams[team].node->id, needed / unit, memory / unit,
                          is_small ? "MiB" : "GiB");
            short_teams += is_short;
        }
    }
    if (short_teams > 0)
        error_set(
            error,
            "the model does not fit in memory as `%s` places it (%s); free some memory, leave "
            "a full node out with --numa-nodes, or use another --placement or a smaller model",
            strategy_name(plan->strategy), figures.data);
    return short_teams > 0 ? STATUS_NO_MEMORY : STATUS_OK;
}

Status placement_map(Placement *placement, int page_count, int slot_count, Error *error) {
    Model *models[MAX_TEAMS] = {0};
    for (int r = 0; r < placement->plan.replica_count; r++) {
        TRY(replica_map(&placement->replicas[r], page_count, slot_count, error));
        models[r] = placement->replicas[r].model;
    }
    return weights_map(&placement->sources, models, placement->plan.replica_count, error);
}
