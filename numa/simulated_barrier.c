// The simulator's barriers, at which it adds up what the threads have done.
#include <assert.h>

#include "numa/simulated.h"

static const double wake_seconds = 2.6e-6; // for each sleeper, one after another

// What all threads repeat, such as a norm or a list, does not count. A phase has either much to
// read, or else mostly arithmetic.
static bool is_working(const Counters *counters, const Counters *most) {
    const bool reads = most->bytes > most->multiply_adds;
    return reads ? counters->bytes > 0 : counters->seconds > most->seconds / 4;
}

// The phases' times are means over the groups, so that they add up to the job's.
static void report_group(Simulator *simulator, Core *cores, int label, double release) {
    const Worker *first = cores->worker;
    const double threads = simulator->pool->thread_count, weight = first->group_size / threads;
    const double seconds = release - simulator->released[first->group];
    PhaseProjection *phase = &simulator->report.phases[label];
    Counters most = {0};
    for (Core *core = cores; core < cores + first->group_size; core++)
        counters_keep_most(&most, &core->counters);
    for (Core *core = cores; core < cores + first->group_size; core++) {
        const Counters *counters = &core->counters;
        counters_add(&phase->mean, counters, 1 / threads);
        phase->working += is_working(counters, &most) ? seconds : 0;
        core->counters = (Counters){0};
        intervals_clear(&core->fetched_lines);
    }
    counters_add(&phase->most, &most, weight);
    phase->seconds += weight * seconds;
    simulator->released[first->group] = release;
}

static void open_barrier(Simulator *simulator, Range threads, int label) {
    Core *const begin = simulator->cores + threads.begin, *const end =
                                                              simulator->cores + threads.end;
    const Range teams = {begin->worker->team, end[-1].worker->team + 1};
    const int sockets = plan_sockets(simulator->pool->plan, teams);
    Core *last = begin;
    for (Core *core = begin; core < end; core++)
        last = core->arrival > last->arrival ? core : last;
    const double release = last->arrival + barrier_seconds(range_size(threads), sockets);

    double woken = release;
    for (Core *core = begin; core < end; core++) {
        const bool has_slept = release - core->arrival > SPIN_SECONDS;
        core->release = has_slept ? woken += wake_seconds : release;
    }
    last->is_last = true;
    last->release = woken;
    for (Core *core = begin; core < end; core++) {
        if (core->state == CORE_WAITING) {
            core->state = CORE_READY;
            core->time = fmax(core->time, core->release);
        }
    }

    for (Core *group = begin; group < end; group += group->worker->group_size)
        report_group(simulator, group, label, release);
    simulator->report.barriers += threads.begin == 0;
    simulator->report.cross_socket_barriers += threads.begin == 0 && sockets > 1;
    for (int team = teams.begin; team < teams.end; team++)
        node_reschedule(simulator, team);
}

void core_arrive(Scope scope, int label) {
    Core *core = simulated_core;
    Simulator *simulator = core->simulator;
    const Worker *worker = core->worker;
    assert(!core->has_arrived && label < MAX_LABELS);
    core->has_arrived = true;
    core->arrival = core->time;

    const int first = worker->index - worker->group_rank;
    const Range threads =
        scope == SCOPE_ALL ? (Range){0, worker->count} : (Range){first, first + worker->group_size};
    int *arrivals = &simulator->arrivals[scope == SCOPE_ALL ? MAX_TEAMS : worker->group];
    if (++*arrivals < range_size(threads))
        return;
    *arrivals = 0;
    open_barrier(simulator, threads, label);
}

void core_await(void) {
    Core *core = simulated_core;
    core->has_arrived = false;
    if (isinf(core->release)) {
        core_yield(CORE_WAITING);
    } else {
        core->time = fmax(core->time, core->release);
        core_synchronize();
    }
    core->release = INFINITY;
    core->is_last = false;
}
