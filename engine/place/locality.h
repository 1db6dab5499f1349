// Puts the workspaces on their nodes before the first step, and tells how much of the model's
// memory is where the plan has it.
#pragma once

#include "engine/place/placement.h"

// A group's shared activations are dealt to its teams in turn, in stripes of whole huge pages.
// Returns the team of the byte at `offset`.
int locality_shared_team(const Workspace *workspace, size_t offset);

typedef struct Locality Locality;

// For a placement that is loaded, and that must outlive it. On a real machine with several nodes,
// it runs the replicas' pools to take the workspaces' memory. `is_real` is the topology's.
Locality *locality_create(const Placement *placement, bool is_real);
void locality_destroy(Locality **locality);

// The share of the pages of weights, activations, KV and state that Linux reports on their planned
// node, or NaN if it does not say. Any thread may ask, and as often as it likes: an answer is kept
// for a time that grows with what it cost. `now` is in seconds.
double locality_ratio(Locality *locality, double now);
