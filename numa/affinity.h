// Keeps other threads off the CPUs that compute: one that loses its CPU holds up all the rest at
// the next barrier.
#pragma once

#include "numa/plan.h"

// Confines the calling thread to those of its CPUs that no thread of the plan is pinned to. Does
// nothing if there are none.
void avoid_compute_cpus(const Plan *plan);

// For such a thread: calls `job` on some CPU of the node, and then goes back to its own.
void run_on_node(const Node *node, void (*job)(void *context), void *context);
