// What a fuzz target defines. Targets run from the top of the tree.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "engine/base/str.h"

// libFuzzer's entry point. Returns 0.
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// A property that must hold for every input.
#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s does not hold\n", __FILE__, __LINE__, #condition);          \
            abort();                                                                               \
        }                                                                                          \
    } while (0)
