// The planner: a pure function from a topology to a tree of threads. It knows no model, only how
// the work can be cut.
//
//     replica   has its own copy of the weights, and its own requests
//       group   usually a socket: its teams share activations, and meet at cheap barriers
//         team  the threads of one node, who read only the shards that live there
#pragma once

#include "engine/base/choice.h"
#include "engine/base/sizes.h"
#include "engine/types/strategy.h"
#include "numa/memory.h"
#include "numa/topology.h"

enum {
    MAX_TEAMS = MAX_NODES,
    MAX_THREADS = 1024,
};

extern const OptionChoice strategy_choices[];

const char *strategy_name(Strategy strategy);

// What the user asked for. 0 leaves it to the planner.
typedef struct {
    int threads;
    int sockets; // for each replica; fewer if there are not so many
    int replicas;
    bool unpinned;
    bool small_pages;
} PlanRequest;

// How the work can be cut.
typedef struct {
    int layers;
    int heads;       // the groups that slice a layer must divide this
    int most_slices; // and may be no more than this
} Workload;

typedef struct {
    const Node *node;
    int threads;
    const int *cpus; // a thread for each if they are as many; otherwise all threads share them
    int cpu_count;
    size_t memory;    // its part of the node's
    double bandwidth; // bytes a second that these threads can read
    double weight;    // shares of work are in proportion to it
} Team;

typedef struct {
    Range teams;
    Range layers;
    int slice, slices; // which of how many; 0 of 1 if it holds its layers whole
} Group;

// It points into its topology. Ranges count through the whole plan.
typedef struct {
    Strategy strategy;
    Team teams[MAX_TEAMS];
    Group groups[MAX_TEAMS];
    Range replicas[MAX_TEAMS]; // of groups
    int team_count, group_count, replica_count;
    Workload workload;

    bool pinned;  // threads stay on their CPUs
    bool is_numa; // this is the machine, and it has several nodes
    bool bound;   // and memory is bound to them
    bool crowded; // there are more threads than CPUs to run them
    bool huge_pages;
} Plan;

Status plan_create(const Topology *topology, const PlanRequest *request, Workload workload,
                   Strategy strategy, Plan *plan, Error *error);

// Scales a team's share of the work, for one whose memory is short.
void plan_reweigh(Plan *plan, int team, double factor);

Range plan_teams(const Plan *plan, Range groups);
int plan_threads(const Plan *plan, Range teams);
int plan_sockets(const Plan *plan, Range teams);

// Deals `units` out to `teams` by weight, as consecutive ranges. `shares` is indexed by team.
void plan_deal(const Plan *plan, Range teams, int units, Range shares[MAX_TEAMS]);

// Where a team's memory goes. `is_counted` says that the plan was checked to have room for it.
Home plan_home(const Plan *plan, int team, bool is_counted);

// Assumed costs in seconds, from the latency of a cache line on a Xeon 6: about 0.1 us inside a
// socket and 0.4 us between two.
#define BARRIER_SECONDS 2e-6
#define CROSS_SOCKET_BARRIER_SECONDS 6e-6

// Within a socket, a barrier's tree is the lower for fewer threads than 128.
double barrier_seconds(int threads, int sockets);
