// Approximate reuse: finds long runs of a prompt that the tree holds behind a different head.
#pragma once

#include "engine/cache/tree.h"

enum {
    MAX_RUNS = 8 // in one prompt
};

// The prompt's tokens in `span` are the last ones on the path to `donor`, where one can resume.
typedef struct {
    Range span;
    PrefixNode *donor;
} CachedRun;

// Looks from `from` on, and returns how many runs it has put in `runs`, in order. The first `seam`
// tokens of each are left out, to be computed: they depend the most on what has changed.
int runs_find(PrefixTree *tree, Prefix prompt, int from, int seam, CachedRun runs[MAX_RUNS]);
