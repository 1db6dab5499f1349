#include "engine/generate/capacity.h"

#include "engine/kernel/kernel.h"

enum {
    DEFAULT_MAX_NUM_SEQS = 32,
    MAX_PAGES = 1 << 22,
};

MemoryNeeds capacity_needs(const Placement *placement, size_t host_memory) {
    const Plan *plan = &placement->plan;
    MemoryNeeds needs = {0};
    double page = 0, slot = 0, room = INFINITY;
    for (const TeamLoad *load = placement->loads; load < placement->loads + plan->team_count;
         load++) {
        needs.weights += load->weights;
        needs.activations += load->workspace;
        page += load->page;
        slot += load->slot;
    }
    for (int team = 0; team < plan->team_count; team++) {
        const TeamLoad *load = &placement->loads[team];
        const double left =
            (double)plan->teams[team].memory - (double)(load->weights + load->workspace);
        const double share = fmax(load->page / fmax(page, 1), load->slot / fmax(slot, 1));
        if (share > 0)
            room = fmin(room, left / share);
    }
    needs.page = (size_t)llround(page);
    needs.slot = (size_t)llround(slot);
    if (placement->fits)
        room = fmax(room, (double)(needs.page + needs.slot));
    const double on_nodes = fmax(0, (double)(needs.weights + needs.activations) + room);
    needs.available = on_nodes < (double)host_memory ? (size_t)on_nodes : host_memory;
    return needs;
}

Status capacity_plan(const EngineOptions *options, int model_len, MemoryNeeds needs,
                     Capacity *capacity, Error *error) {
    if (options->max_model_len > model_len)
        return FAIL(error, STATUS_INVALID,
                    "--max-model-len %d is more than the model's %d positions; lower it, or turn "
                    "on YaRN with --hf-overrides",
                    options->max_model_len, model_len);

    const size_t fixed = needs.weights + needs.activations, least = fixed + needs.slot + needs.page;
    const float share = options->gpu_memory_utilization;
    if (!(share >= 0 && share <= 1))
        return FAIL(error, STATUS_INVALID,
                    "--gpu-memory-utilization %g is out of range; give a share of RAM, up to 1",
                    share);
    const double allowed = share * (double)MAX(needs.total, needs.available);
    if (share > 0 && allowed < (double)needs.available) {
        if ((double)least > allowed)
            return FAIL(
                error, STATUS_NO_MEMORY,
                "the model needs %.2f GiB of memory, and --gpu-memory-utilization %g allows "
                "%.2f GiB; raise it",
                gibibytes(least), share, gibibytes((size_t)allowed));
        needs.available = (size_t)allowed;
    }
    if (least > needs.available)
        return FAIL(error, STATUS_NO_MEMORY,
                    "the model needs %.1f GiB of memory (%.1f GiB of it for weights), and %.1f GiB "
                    "is available; free some memory, or use a smaller model",
                    gibibytes(least), gibibytes(needs.weights), gibibytes(needs.available));

    // By default the caches leave a tenth to everything else, and states take at most a quarter.
    const size_t left = needs.available - fixed, spare = left - left / 10;
    size_t slots = options->max_num_seqs;
    if (slots == 0)
        slots = MAX(1, MIN(DEFAULT_MAX_NUM_SEQS, spare / 4 / MAX(needs.slot, 1)));
    const size_t states = slots * needs.slot;
    size_t kv = options->kv_cache_memory_bytes;
    if (kv == 0)
        kv = MAX(needs.page, spare - MIN(states, spare));
    if (states > left || kv > left - states)
        return FAIL(error, STATUS_NO_MEMORY,
                    "the caches need %.1f GiB of memory, and %.1f GiB is left beside the weights; "
                    "lower --max-num-seqs or --kv-cache-memory-bytes",
                    gibibytes(states) + gibibytes(kv), gibibytes(left));

    const int wanted_len = options->max_model_len > 0 ? options->max_model_len : model_len;
    const size_t useful = MIN(slots * CEIL_DIV(wanted_len, PAGE_TOKENS), MAX_PAGES);
    const int pages = (int)(needs.page > 0 ? MIN(kv / needs.page, useful) : useful);
    if (pages == 0 || pages * PAGE_TOKENS < options->max_model_len)
        return FAIL(error, STATUS_NO_MEMORY,
                    "the KV cache's %.2f GiB of memory holds only %d tokens; lower "
                    "--max-model-len, or give it more with --kv-cache-memory-bytes",
                    gibibytes(kv), pages * PAGE_TOKENS);

    *capacity = (Capacity){MIN(wanted_len, pages * PAGE_TOKENS), (int)slots, pages};
    return STATUS_OK;
}
