// The simulator's scheduler, and its nodes' memory.
#include <assert.h>
#include <stdlib.h>

#include "engine/base/memory.h"
#include "numa/simulated.h"

enum {
    STACK_BYTES = 1 << 20,
    OWN_CACHE_BYTES = 1 << 20,    // half of a Xeon 6 core's L2
    SHARED_CACHE_BYTES = 2 << 20, // half of its part of the L3
};

_Thread_local Core *simulated_core;

// Of the pool, which counts its threads in the order of their teams.
static Range threads_of(const Simulator *simulator, Range teams) {
    const Plan *plan = simulator->pool->plan;
    const int first = plan_threads(plan, (Range){simulator->teams.begin, teams.begin});
    return (Range){first, first + plan_threads(plan, teams)};
}

static Range teams_of_socket(const Simulator *simulator, int team) {
    const Team *all = simulator->pool->plan->teams;
    const int socket = all[team].node->socket;
    Range teams = {team, team};
    while (teams.begin > simulator->teams.begin && all[teams.begin - 1].node->socket == socket)
        teams.begin--;
    while (teams.end < simulator->teams.end && all[teams.end].node->socket == socket)
        teams.end++;
    return teams;
}

Status simulator_create(Pool *pool, const SimulatorSettings *settings, Simulator **simulator,
                        Error *error) {
    Region stacks = {.used = (size_t)pool->thread_count * STACK_BYTES};
    TRY(region_map(&stacks, (Home){.node = ANY_NODE}, "the rehearsal's threads", error));
    Simulator *new = *simulator = pool->simulator = mem_alloc(1, sizeof *new);
    new->pool = pool;
    new->settings = *settings;
    new->stacks = stacks;
    new->teams = (Range){pool->workers->team, pool->workers[pool->thread_count - 1].team + 1};
    new->cores = mem_alloc(pool->thread_count, sizeof(Core));
    for (int i = 0; i < pool->thread_count; i++) {
        const int team = pool->workers[i].team;
        Core *core = &new->cores[i];
        core->simulator = new;
        core->worker = &pool->workers[i];
        core->slowdown = i == settings->slow_thread ? fmax(settings->slowdown, 1) : 1;
        core->team_threads = new->nodes[team].threads = threads_of(new, (Range){team, team + 1});
        core->socket_threads = threads_of(new, teams_of_socket(new, team));
        new->nodes[team].bandwidth = pool->plan->teams[team].bandwidth;
    }
    return STATUS_OK;
}

void simulator_destroy(Simulator **simulator) {
    Simulator *old = *simulator;
    if (!old)
        return;
    for (Core *core = old->cores; core < old->cores + old->pool->thread_count; core++) {
        intervals_free(&core->fetched_lines);
        intervals_free(&core->prefetched);
    }
    for (int team = old->teams.begin; team < old->teams.end; team++)
        intervals_free(&old->nodes[team].cached);
    for (int i = 0; i < old->tracked_count; i++)
        free(old->tracked[i].writers);
    region_unmap(&old->stacks);
    old->pool->simulator = NULL;
    free(old->cores);
    free(old);
    *simulator = NULL;
}

const SimulatorReport *simulator_report(const Simulator *simulator) {
    return &simulator->report;
}

// The scheduler

static double reader_bandwidth(const Simulator *simulator, const NodeMemory *node) {
    return fmin(simulator->settings.core_bandwidth, node->bandwidth / MAX(node->readers, 1));
}

void node_reschedule(Simulator *simulator, int team) {
    NodeMemory *node = &simulator->nodes[team];
    const double byte_seconds = 1 / reader_bandwidth(simulator, node);
    node->next = NULL;
    node->next_time = INFINITY;
    for (Core *core = simulator->cores + node->threads.begin;
         core < simulator->cores + node->threads.end; core++) {
        double time = core->state <= CORE_STARTING ? core->time : INFINITY;
        if (core->state == CORE_STREAMING) { // a prefetch ends with its barrier
            time = node->time + (core->goal - node->progress) * byte_seconds;
            time = MIN(time, core->release);
        }
        if (time < node->next_time) {
            node->next = core;
            node->next_time = time;
        }
    }
}

static void handle_event(Simulator *simulator, NodeMemory *node) {
    Core *core = node->next;
    const double time = fmax(node->next_time, node->time);
    node->progress += (time - node->time) * reader_bandwidth(simulator, node);
    node->time = time;
    if (core->state == CORE_STARTING) {
        core->state = CORE_STREAMING;
        core->goal = node->progress + core->bytes;
        node->readers++;
    } else {
        node->readers -= core->state == CORE_STREAMING;
        core->time = time;
        simulated_core = core;
        swapcontext(&simulator->scheduler, &core->context);
        simulated_core = NULL;
    }
    node_reschedule(simulator, core->worker->team);
}

void core_yield(CoreState state) {
    Core *core = simulated_core;
    core->state = state;
    swapcontext(&core->context, &core->simulator->scheduler);
}

static void run_thread(void) {
    Core *core = simulated_core;
    const Simulator *simulator = core->simulator;
    simulator->job(core->worker, simulator->job_context);
    core_arrive(SCOPE_ALL, simulator->settings.last_label);
    core_await();
    core->state = CORE_DONE;
}

static void start_thread(Core *core) {
    Simulator *simulator = core->simulator;
    getcontext(&core->context);
    core->context.uc_link = &simulator->scheduler;
    core->context.uc_stack.ss_sp =
        simulator->stacks.base + (size_t)core->worker->index * STACK_BYTES;
    core->context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&core->context, run_thread, 0);
    core->state = CORE_READY;
    core->release = INFINITY;
    intervals_clear(&core->prefetched);
}

// A job starts with no weights in any cache.
void simulator_run(Simulator *simulator, PoolJob *job, void *context) {
    simulator->job = job;
    simulator->job_context = context;
    for (int i = 0; i < simulator->pool->thread_count; i++)
        start_thread(&simulator->cores[i]);
    for (int team = simulator->teams.begin; team < simulator->teams.end; team++) {
        intervals_clear(&simulator->nodes[team].cached);
        node_reschedule(simulator, team);
    }
    for (;;) {
        NodeMemory *earliest = &simulator->nodes[simulator->teams.begin];
        for (NodeMemory *node = earliest; node < simulator->nodes + simulator->teams.end; node++)
            earliest = node->next_time < earliest->next_time ? node : earliest;
        if (!earliest->next)
            break;
        handle_event(simulator, earliest);
    }
    assert(simulator->cores->state == CORE_DONE);
}

// The threads' side

void core_synchronize(void) {
    core_yield(CORE_READY);
}

Counters *core_compute(double seconds) {
    Core *core = simulated_core;
    core->time += core->slowdown * seconds;
    core->counters.seconds += core->has_arrived ? 0 : core->slowdown * seconds;
    return &core->counters;
}

static void keep_in_node(NodeMemory *node, Interval interval) {
    if (node->cached.size > (size_t)range_size(node->threads) * SHARED_CACHE_BYTES)
        intervals_clear(&node->cached);
    intervals_add(&node->cached, interval);
}

// What the core has prefetched is free. The rest comes at no more than a core's bandwidth, and from
// memory unless a neighbour has read it lately.
static Counters *stream(Interval interval, bool writes, double seconds) {
    Core *core = simulated_core;
    NodeMemory *node = &core->simulator->nodes[core->worker->team];
    const size_t size = interval_size(interval),
                 fetched = intervals_lacking(&core->prefetched, interval);
    const size_t missed = intervals_lacking(&node->cached, interval);
    keep_in_node(node, interval);
    core->streamed += fetched;
    if (core->streamed > OWN_CACHE_BYTES)
        intervals_clear(&core->prefetched);

    const double start = core->time;
    core->bytes = (double)(MIN(missed, fetched) + (writes ? size : 0));
    if (core->bytes > 0)
        core_yield(CORE_STARTING);
    seconds = fmax(seconds, (double)fetched / core->simulator->settings.core_bandwidth);
    core->time = fmax(core->time, start + core->slowdown * seconds);
    core->counters.seconds += core->time - start;
    core->counters.bytes += (double)(writes ? 2 * size : size);
    return &core->counters;
}

Counters *core_stream(Interval interval, double seconds) {
    return stream(interval, false, seconds);
}

Counters *core_update(Interval interval, double seconds) {
    Core *core = simulated_core;
    const bool is_at_hand = core->updated == interval.begin;
    core->updated = interval.begin;
    return is_at_hand ? core_compute(seconds) : stream(interval, true, seconds);
}

// The last to arrive is busy with opening the barrier.
bool core_may_prefetch(void) {
    const Core *core = simulated_core;
    core_synchronize();
    return !core->is_last && core->time < core->release;
}

size_t core_prefetch(Interval interval) {
    Core *core = simulated_core;
    NodeMemory *node = &core->simulator->nodes[core->worker->team];
    if (!core_may_prefetch())
        return 0;
    core->bytes = (double)interval_size(interval);
    core_yield(CORE_STARTING);
    if (core->time >= core->release)
        interval.end -= (size_t)fmin(fmax(core->goal - node->progress, 0), core->bytes);
    intervals_add(&core->prefetched, interval);
    keep_in_node(node, interval);
    core->streamed = 0;
    return interval_size(interval);
}
