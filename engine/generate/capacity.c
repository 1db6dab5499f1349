#include "engine/generate/capacity.h"

#include "engine/kernel/kernel.h"

enum {
    DEFAULT_MAX_NUM_SEQS = 32,
    MAX_PAGES = 1 << 22,
};

MemoryNeeds capacity_needs(const Placement *placement, size_t host_memory) {
    MemoryNeeds needs = {.available = host_memory, .team_count = placement->plan.team_count};
    double page = 0, slot = 0;
    for (int team = 0; team < needs.team_count; team++) {
        const TeamLoad *load = &placement->loads[team];
        const double memory = (double)placement->plan.teams[team].memory;
        needs.teams[team] =
            (CacheRoom){memory - (double)(load->weights + load->workspace), load->page, load->slot};
        needs.weights += load->weights;
        needs.activations += load->workspace;
        page += load->page;
        slot += load->slot;
    }
    needs.page = (size_t)llround(page);
    needs.slot = (size_t)llround(slot);
    return needs;
}

// The most slots that fit in `share` of each room.
static double most_slots(const CacheRoom *rooms, int count, double share) {
    double slots = INFINITY;
    for (const CacheRoom *room = rooms; room < rooms + count; room++)
        if (room->slot > 0)
            slots = fmin(slots, floor(share * room->left / room->slot));
    return slots;
}

// The most pages that fit beside `slots` in `share` of each room.
static double most_pages(const CacheRoom *rooms, int count, double share, double slots) {
    double pages = INFINITY;
    for (const CacheRoom *room = rooms; room < rooms + count; room++)
        if (room->page > 0)
            pages = fmin(pages, floor((share * room->left - slots * room->slot) / room->page));
    return pages;
}

static Status size_caches(const EngineOptions *options, int wanted_len, const MemoryNeeds *needs,
                          Capacity *capacity, Error *error) {
    CacheRoom rooms[MAX_TEAMS + 1] = {
        {(double)(needs->available - needs->weights - needs->activations), (double)needs->page,
         (double)needs->slot}};
    memcpy(rooms + 1, needs->teams, needs->team_count * sizeof *rooms);
    const int count = 1 + needs->team_count;
    const char *kv_setting = needs->kv_setting ? needs->kv_setting : "--kv-cache-memory-bytes";
    const bool kv_is_set = options->kv_cache_memory_bytes > 0 && needs->page > 0;

    // By default the caches leave a tenth to everything else, and states take at most a quarter.
    const double slots =
        options->max_num_seqs > 0
            ? options->max_num_seqs
            : fmax(1, fmin(DEFAULT_MAX_NUM_SEQS, most_slots(rooms, count, 0.9 / 4)));
    const double useful = fmin(slots * ceil((double)wanted_len / PAGE_TOKENS), MAX_PAGES);
    const double asked = kv_is_set
                             ? floor((double)options->kv_cache_memory_bytes / (double)needs->page)
                             : fmin(useful, fmax(1, most_pages(rooms, count, 0.9, slots)));
    if (slots > most_slots(rooms, count, 1) || asked > most_pages(rooms, count, 1, slots))
        return FAIL(error, STATUS_NO_MEMORY,
                    "the caches need %.1f GiB of memory, which is not left beside the weights%s; "
                    "lower --max-num-seqs or %s",
                    (slots * (double)needs->slot + asked * (double)needs->page) * 0x1p-30,
                    needs->team_count > 1 ? " on every node" : "", kv_setting);

    const int pages = (int)fmin(asked, useful);
    if (pages == 0 || pages * PAGE_TOKENS < options->max_model_len)
        return FAIL(error, STATUS_NO_MEMORY,
                    "the KV cache's %.2f GiB of memory holds only %d tokens; lower "
                    "--max-model-len, or %s%s",
                    gibibytes(pages * needs->page), pages * PAGE_TOKENS,
                    kv_is_set ? "raise " : "free some memory", kv_is_set ? kv_setting : "");
    *capacity = (Capacity){MIN(wanted_len, pages * PAGE_TOKENS), (int)slots, pages};
    return STATUS_OK;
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

    return size_caches(options, options->max_model_len > 0 ? options->max_model_len : model_len,
                       &needs, capacity, error);
}
