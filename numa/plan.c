#include "numa/plan.h"

#include <assert.h>
#include <math.h>

const OptionChoice strategy_choices[STRATEGY_END + 1] = {
    CHOICE("auto", STRATEGY_AUTO),       CHOICE("slice", STRATEGY_SLICE),
    CHOICE("expert", STRATEGY_EXPERT),   CHOICE("layer", STRATEGY_LAYER),
    CHOICE("replica", STRATEGY_REPLICA),
};

const char *strategy_name(Strategy strategy) {
    assert(strategy_choices[strategy].value == strategy);
    return strategy_choices[strategy].name;
}

// Divides `total` in proportion to `weights`, by largest remainder, with at least `least` each.
static void apportion(const double *weights, int count, int total, int least, int *shares) {
    double sum = 0, wanted[MAX_TEAMS];
    for (int i = 0; i < count; i++)
        sum += weights[i];
    int given = 0;
    for (int i = 0; i < count; i++) {
        wanted[i] = total * weights[i] / sum;
        given += shares[i] = MAX(least, (int)wanted[i]);
    }
    while (given != total) {
        const int change = given < total ? 1 : -1;
        int best = -1;
        for (int i = 0; i < count; i++)
            if (shares[i] + change >= least &&
                (best < 0 ||
                 change * (wanted[i] - shares[i]) > change * (wanted[best] - shares[best])))
                best = i;
        assert(best >= 0);
        shares[best] += change;
        given += change;
    }
}

Range plan_teams(const Plan *plan, Range groups) {
    return (Range){plan->groups[groups.begin].teams.begin, plan->groups[groups.end - 1].teams.end};
}

int plan_threads(const Plan *plan, Range teams) {
    int threads = 0;
    for (int team = teams.begin; team < teams.end; team++)
        threads += plan->teams[team].threads;
    return threads;
}

// Cuts `teams` where the socket changes. Returns the number of pieces.
static int cut_by_socket(const Plan *plan, Range teams, Range sockets[MAX_TEAMS]) {
    int count = 0;
    for (int team = teams.begin; team < teams.end; team++) {
        if (count == 0 || plan->teams[team].node->socket != plan->teams[team - 1].node->socket)
            sockets[count++].begin = team;
        sockets[count - 1].end = team + 1;
    }
    return count;
}

int plan_sockets(const Plan *plan, Range teams) {
    Range sockets[MAX_TEAMS];
    return cut_by_socket(plan, teams, sockets);
}

void plan_deal(const Plan *plan, Range teams, int units, Range shares[MAX_TEAMS]) {
    double weights[MAX_TEAMS] = {0};
    int counts[MAX_TEAMS];
    for (int i = 0; i < range_size(teams); i++)
        weights[i] = plan->teams[teams.begin + i].weight;
    apportion(weights, range_size(teams), units, 0, counts);
    for (int i = 0, at = 0; i < range_size(teams); at += counts[i++])
        shares[teams.begin + i] = (Range){at, at + counts[i]};
}

Home plan_home(const Plan *plan, int team, bool is_counted) {
    return (Home){plan->bound ? plan->teams[team].node->id : ANY_NODE, is_counted, plan->huge_pages,
                  plan->is_numa && !plan->bound};
}

// Piece `index` of `pieces` of a node that runs `threads` in all.
static Team make_team(const Node *node, int threads, int index, int pieces) {
    const int cpus = threads <= node->core_count ? node->core_count : node->cpu_count;
    const Range own_cpus =
        threads <= cpus ? range_share((Range){0, cpus}, 1, index, pieces) : (Range){0, cpus};
    Team team = {
        .node = node,
        .threads = range_size(range_share((Range){0, threads}, 1, index, pieces)),
        .cpus = node->cpus + own_cpus.begin,
        .cpu_count = range_size(own_cpus),
        .memory = node->memory / pieces,
    };
    // Either the memory or the cores can set the pace, and the weight gives way to both.
    const double of_memory = node->bandwidth / pieces;
    const double of_cores =
        CORE_BANDWIDTH * MIN(threads, node->core_count) * team.threads / threads;
    team.bandwidth = fmin(of_memory, of_cores);
    team.weight = 1 / (1 / of_memory + 1 / of_cores);
    return team;
}

// A team for each node of the first `sockets` sockets that gets a thread.
static void form_teams(const Topology *topology, int threads, int sockets, Plan *plan) {
    const Node *nodes[MAX_NODES];
    double cores[MAX_NODES] = {0};
    int count = 0, total_cores = 0, total_cpus = 0;
    for (const Node *node = topology->nodes; node < topology->nodes + topology->node_count;
         node++) {
        if (node->core_count == 0)
            continue;
        if ((count == 0 || node->socket != nodes[count - 1]->socket) && sockets-- == 0)
            break;
        nodes[count] = node;
        cores[count++] = node->core_count;
        total_cores += node->core_count;
        total_cpus += node->cpu_count;
    }
    if (threads == 0)
        threads = MIN(MIN(total_cores, topology->cpu_quota), MAX_THREADS);
    plan->crowded = threads > MIN(total_cpus, topology->host_cpus);

    int shares[MAX_NODES];
    apportion(cores, count, threads, threads >= count, shares);
    for (int i = 0; i < count; i++)
        if (shares[i] > 0)
            plan->teams[plan->team_count++] = make_team(nodes[i], shares[i], 0, 1);
}

// For more replicas than nodes: divides the nodes' threads until there are `wanted` teams.
static void divide_teams(Plan *plan, int wanted) {
    const Plan whole = *plan;
    assert(whole.team_count > 0);
    int pieces[MAX_TEAMS] = {0};
    for (int i = 0; i < whole.team_count; i++)
        pieces[i] = 1;
    for (int count = whole.team_count; count < wanted; count++) {
        int best = 0;
        for (int i = 1; i < whole.team_count; i++)
            if (whole.teams[i].threads * (pieces[best] + 1) >
                whole.teams[best].threads * (pieces[i] + 1))
                best = i;
        pieces[best]++;
    }
    plan->team_count = 0;
    for (int i = 0; i < whole.team_count; i++)
        for (int piece = 0; piece < pieces[i]; piece++)
            plan->teams[plan->team_count++] =
                make_team(whole.teams[i].node, whole.teams[i].threads, piece, pieces[i]);
}

static double weight_of(const Plan *plan, Range teams) {
    double weight = 0;
    for (int team = teams.begin; team < teams.end; team++)
        weight += plan->teams[team].weight;
    return weight;
}

// Slices are equal, so the slowest socket would hold up the others.
static bool can_slice(const Plan *plan, const Range *sockets, int count) {
    assert(count > 0);
    double least = INFINITY, most = 0;
    for (int i = 0; i < count; i++) {
        least = fmin(least, weight_of(plan, sockets[i]));
        most = fmax(most, weight_of(plan, sockets[i]));
    }
    return plan->workload.heads % count == 0 && count <= plan->workload.most_slices &&
           most <= 1.25 * least;
}

// A group for each socket of the replica where the work allows it, and otherwise one for all.
static void add_replica(Plan *plan, Range teams) {
    Range sockets[MAX_TEAMS];
    int count = cut_by_socket(plan, teams, sockets);
    const bool by_layer = plan->strategy == STRATEGY_LAYER;
    if (by_layer ? count > plan->workload.layers : !can_slice(plan, sockets, count)) {
        sockets[0] = teams;
        count = 1;
    }
    plan->replicas[plan->replica_count++] = (Range){plan->group_count, plan->group_count + count};
    for (int i = 0; i < count; i++)
        plan->groups[plan->group_count++] = (Group){
            .teams = sockets[i],
            .layers = {0, plan->workload.layers},
            .slice = by_layer ? 0 : i,
            .slices = by_layer ? 1 : count,
        };
}

static void deal_layers(Plan *plan) {
    for (int r = 0; r < plan->replica_count && plan->strategy == STRATEGY_LAYER; r++) {
        Group *groups = &plan->groups[plan->replicas[r].begin];
        const int count = range_size(plan->replicas[r]);
        double weights[MAX_TEAMS] = {0};
        int layers[MAX_TEAMS];
        for (int i = 0; i < count; i++)
            weights[i] = weight_of(plan, groups[i].teams);
        apportion(weights, count, plan->workload.layers, 1, layers);
        for (int i = 0, at = 0; i < count; at += layers[i++])
            groups[i].layers = (Range){at, at + layers[i]};
    }
}

// Replicas take whole sockets if there are enough. Otherwise each keeps to one socket.
static void form_replicas(Plan *plan, int replicas) {
    if (replicas > plan->team_count)
        divide_teams(plan, replicas);
    Range sockets[MAX_TEAMS];
    const int count = cut_by_socket(plan, (Range){0, plan->team_count}, sockets);
    if (replicas <= count) {
        for (int i = 0; i < replicas; i++) {
            const Range own = range_share((Range){0, count}, 1, i, replicas);
            add_replica(plan, (Range){sockets[own.begin].begin, sockets[own.end - 1].end});
        }
    } else {
        double teams[MAX_TEAMS] = {0};
        int shares[MAX_TEAMS];
        for (int s = 0; s < count; s++)
            teams[s] = range_size(sockets[s]);
        apportion(teams, count, replicas, 1, shares);
        for (int s = 0; s < count; s++)
            for (int i = 0; i < shares[s]; i++)
                add_replica(plan, range_share(sockets[s], 1, i, shares[s]));
    }
    deal_layers(plan);
}

Status plan_create(const Topology *topology, const PlanRequest *request, Workload workload,
                   Strategy strategy, Plan *plan, Error *error) {
    *plan = (Plan){
        .strategy = strategy,
        .workload = workload,
        .pinned = topology->is_real && !request->unpinned,
        .is_numa = topology->is_real && topology->is_numa,
        .bound = topology->is_real && topology->is_numa,
        .huge_pages = !request->small_pages,
    };
    const bool replica_a_socket = strategy == STRATEGY_REPLICA && request->replicas == 0;
    const int sockets = request->sockets == 0 || replica_a_socket
                            ? MAX_NODES
                            : MIN(request->sockets, MAX_NODES) * MAX(request->replicas, 1);
    form_teams(topology, request->threads, sockets, plan);

    const Range all = {0, plan->team_count};
    const int replicas =
        replica_a_socket ? plan_sockets(plan, all) / MAX(request->sockets, 1) : request->replicas;
    if (replicas > MIN(plan_threads(plan, all), MAX_TEAMS))
        return FAIL(error, STATUS_INVALID,
                    "--data-parallel-size %d leaves a replica with no thread; use at most %d",
                    replicas, MIN(plan_threads(plan, all), MAX_TEAMS));
    form_replicas(plan, MAX(replicas, 1));
    return STATUS_OK;
}

void plan_reweigh(Plan *plan, int team, double factor) {
    plan->teams[team].weight *= factor;
    deal_layers(plan);
}

double barrier_seconds(int threads, int sockets) {
    return sockets > 1 ? CROSS_SOCKET_BARRIER_SECONDS
                       : BARRIER_SECONDS * fmin(log2(threads) / 7, 1);
}
