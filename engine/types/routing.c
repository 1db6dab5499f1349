#include "engine/types/routing.h"

#include <stdlib.h>

#include "engine/base/memory.h"

void routing_reserve(Routing *routing, int layers, int experts) {
    if (routing->loads)
        return;
    routing->layers = layers;
    routing->experts = experts;
    routing->loads = mem_alloc((size_t)layers * experts, sizeof *routing->loads);
}

void routing_add(Routing *sum, const Routing *more) {
    if (more->steps == 0)
        return;
    routing_reserve(sum, more->layers, more->experts);
    sum->steps += more->steps;
    sum->tokens += more->tokens;
    for (int i = 0; i < more->layers * more->experts; i++) {
        sum->loads[i].tokens += more->loads[i].tokens;
        sum->loads[i].steps += more->loads[i].steps;
    }
}

void routing_free(Routing *routing) {
    free(routing->loads);
    *routing = (Routing){0};
}
