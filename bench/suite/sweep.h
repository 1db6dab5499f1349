// The variants of Tessera that --sweep adds to the one that the user's flags describe.
#pragma once

#include "bench/suite/report.h"

enum {
    MAX_VARIANTS = 8
};

typedef struct {
    Strategy placement;
    int one_socket_threads; // 0 takes all the sockets
} Variant;

// Returns how many differ from the first subject on its machine.
int sweep_plan(Subject *first, Variant variants[MAX_VARIANTS]);

// Adds a variant's subject, and changes the user's `options` into its own.
Subject *sweep_add(Benchmark *benchmark, Variant variant, EngineOptions *options);
