// Runs a group of tests once for each tier.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "engine/backend/tier.h"
#include "tests/unit.h"

// The emulator runs one thread, and slowly.
static inline bool is_emulated(void) {
    const char *threads = getenv("TESSERA_TEST_THREADS");
    return threads && strcmp(threads, "1") == 0;
}

// With no arguments, every tier that this machine has. Otherwise those named, and one that cannot
// run is a failure. `run` returns its number of failures.
static inline int for_each_tier(int argc, char **argv, int (*run)(const Tier *tier)) {
    int failures = 0;
    for (int i = 1; i < argc; i++) {
        const Tier *tier = tier_named(argv[i]);
        if (!tier || !tier_can_run(tier)) {
            printf("tier %s cannot run here\n", argv[i]);
            return 1;
        }
        printf("tier %s\n", tier->name);
        failures += run(tier);
    }
    for (const Tier *tier = tiers; argc == 1 && tier->name; tier++) {
        const bool runs = tier_can_run(tier);
        printf("tier %s%s\n", tier->name, runs ? "" : " cannot run here");
        failures += runs ? run(tier) : 0;
    }
    return failures != 0;
}
