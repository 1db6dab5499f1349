// Values for EngineOptions.
#pragma once

#include <assert.h>

#include "engine/base/memory.h"
#include "engine/types/options.h"

enum {
    STRATEGIES = STRATEGY_END - STRATEGY_SLICE
};

// Each in turn, over and over.
static inline Strategy nth_strategy(size_t n) {
    return (Strategy)(STRATEGY_SLICE + n % STRATEGIES);
}

// NULL for NULL. The tree lasts as long as the process, and no leak checker counts it.
static inline const Json *json_literal(const char *text) {
    static Json **kept;
    static size_t count, capacity;
    Json *value = NULL;
    if (text && json_parse(str_from(text), &value, &(Error){{0}}) != STATUS_OK)
        assert(!"a literal is JSON");
    kept = mem_grow(kept, &capacity, count + 1, sizeof(Json *));
    return kept[count++] = value;
}
