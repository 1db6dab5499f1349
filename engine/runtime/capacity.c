#include "engine/runtime/capacity.h"

#include "engine/kernel/kernel.h"

enum {
    MAX_PAGES = 1 << 22,
    MAX_SNAPSHOTS = 1 << 20,

    // By default a prefix cache is no larger than these together, however small the model.
    AMPLE_PAGES = 1 << 15,
    AMPLE_SNAPSHOTS = 1 << 12,

    AMPLE_REQUEST_BYTES = 704 << 20, // for a body or an image of the largest size
    AMPLE_STORE_BYTES = 1 << 30,
};

MemoryNeeds capacity_needs(const Placement *placement, size_t host_memory) {
    MemoryNeeds needs = {.available = host_memory, .team_count = placement->plan.team_count};
    needs.replica_count = placement->plan.replica_count;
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

// The bytes that fit beside `slots` in `share` of each room, as any mix of pages and snapshots.
static double spare_bytes(const CacheRoom *rooms, int count, double share, double slots) {
    const double as_pages = most_pages(rooms, count, share, slots) * rooms->page;
    const double as_slots = (most_slots(rooms, count, share) - slots) * rooms->slot;
    return fmax(0,
                fmin(rooms->page > 0 ? as_pages : INFINITY, rooms->slot > 0 ? as_slots : INFINITY));
}

// As in vLLM, a size given for the KV cache includes the prefix cache, unless that has its own.
static Status size_prefix_cache(const EngineOptions *options, const CacheRoom *rooms, int count,
                                int replicas, Capacity *capacity, Error *error) {
    const double page = rooms->page, slot = rooms->slot, slots = capacity->max_num_seqs;
    const double live = capacity->page_count * page, spare = spare_bytes(rooms, count, 0.9, slots);
    double prefix = fmin(spare / 2, AMPLE_PAGES * page + AMPLE_SNAPSHOTS * slot);
    double most = fmax(live, spare);
    if (options->no_prefix_caching) {
        prefix = 0;
    } else if (options->prefix_cache_memory_bytes > 0) {
        prefix = (double)options->prefix_cache_memory_bytes * replicas;
        most = fmax(most, prefix);
        const double left = spare_bytes(rooms, count, 1, slots);
        if (prefix > left)
            return FAIL(error, STATUS_NO_MEMORY,
                        "the prefix cache needs %.2f GiB of memory, and %.2f GiB is left beside "
                        "the weights; lower --prefix-cache-memory-bytes",
                        prefix * 0x1p-30, left * 0x1p-30);
    } else if (options->kv_cache_memory_bytes > 0 && page > 0) {
        prefix = most = (double)options->kv_cache_memory_bytes;
    }
    capacity->page_bytes = (size_t)(page / replicas);
    capacity->slot_bytes = (size_t)(slot / replicas);
    capacity->prefix_bytes = (size_t)(prefix / replicas);
    capacity->pool_bytes = (size_t)(fmin(most, live + prefix) / replicas);
    capacity->mapped_pages = capacity->page_count + (int)fmin(prefix / fmax(page, 1), MAX_PAGES);
    capacity->mapped_slots = (int)(slots + (slot > 0 ? fmin(prefix / slot, MAX_SNAPSHOTS) : 0));
    return STATUS_OK;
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

    if (kv_is_set && asked == 0 && !needs->kv_setting && options->kv_cache_memory_bytes < 1 << 10)
        return FAIL(
            error, STATUS_NO_MEMORY,
            "--kv-cache-memory-bytes %zu is in bytes, and holds no token; for GiB, write %zuG",
            options->kv_cache_memory_bytes, options->kv_cache_memory_bytes);
    const int pages = (int)fmin(asked, useful);
    if (pages == 0 || pages * PAGE_TOKENS < options->max_model_len)
        return FAIL(error, STATUS_NO_MEMORY,
                    "the KV cache's %.2f GiB of memory holds only %d tokens; lower "
                    "--max-model-len, or %s%s",
                    gibibytes(pages * needs->page), pages * PAGE_TOKENS,
                    kv_is_set ? "raise " : "free some memory", kv_is_set ? kv_setting : "");
    *capacity = (Capacity){.max_model_len = MIN(wanted_len, pages * PAGE_TOKENS),
                           .max_num_seqs = (int)slots,
                           .page_count = pages};
    return size_prefix_cache(options, rooms, count, MAX(needs->replica_count, 1), capacity, error);
}

// What is left beside the weights. Of a limit on address space only a third counts: the prefix
// cache is mapped twice over, and threads' stacks and heaps are mostly unused.
static double memory_left(const MemoryNeeds *needs) {
    const double fixed = (double)(needs->weights + needs->activations);
    const double mappable = needs->mappable > 0 ? (double)needs->mappable : INFINITY;
    return fmin((double)needs->available - fixed, fmax(0, mappable - fixed) / 3);
}

static MemoryNeeds with_room(MemoryNeeds needs, double room) {
    const size_t most = needs.weights + needs.activations + (size_t)fmax(0, fmin(room, 0x1p62));
    needs.available = MIN(needs.available, most);
    return needs;
}

// Requests get three quarters of what the caches leave of `left`; the rest is for threads, the
// heap's waste and the kernel. Where the caches' tenth is too little for that, they make room.
static Status share_with_requests(const EngineOptions *options, int wanted_len, double left,
                                  MemoryNeeds needs, Capacity *capacity, Error *error) {
    const double asked = (double)options->request_memory_bytes;
    const double wanted = asked > 0 ? asked : fmin(left / 4, AMPLE_REQUEST_BYTES);
    const MemoryNeeds lean = with_room(needs, fmin(left, (left - wanted / 0.75) / 0.9));
    const bool fits = size_caches(options, wanted_len, &lean, capacity, error) == STATUS_OK;

    // The default yields to the caches' flags, and to one request of the full length.
    if (!fits || (asked == 0 && capacity->max_model_len < wanted_len)) {
        const MemoryNeeds whole = fits ? with_room(needs, left) : needs;
        TRY(size_caches(options, wanted_len, &whole, capacity, error));
    }
    const double spare = left - (double)capacity->pool_bytes * MAX(needs.replica_count, 1) -
                         (double)capacity->max_num_seqs * (double)needs.slot;
    if (asked > fmax(spare, 0))
        return FAIL(error, STATUS_NO_MEMORY,
                    "%.2f GiB of memory for requests is not left beside the weights and the "
                    "caches; lower --request-memory-bytes",
                    asked * 0x1p-30);
    const double with_store = options->store_bytes == SIZE_MAX ? 1 + 1.0 / STORE_DIVISOR : 1;
    const double most = fmin(0.75 * spare, (spare - (double)needs.process) / with_store);
    capacity->request_bytes =
        (size_t)(asked > 0 ? asked : fmax(LEAST_REQUEST_BYTES, fmin(most, left / 4)));
    return STATUS_OK;
}

// By default the image cache takes at most an eighth of what one full request leaves.
static Status size_image_cache(const EngineOptions *options, int wanted_len,
                               const MemoryNeeds *needs, size_t *bytes, Error *error) {
    const double left = memory_left(needs) - (double)needs->slot;
    const double wanted = (double)needs->image_cache;
    *bytes = needs->image_cache;
    if (!options->images.has_cache_size) {
        const double kv = fmax((double)options->kv_cache_memory_bytes,
                               ceil((double)wanted_len / PAGE_TOKENS) * (double)needs->page);
        const double spare = left - kv - (double)(LEAST_FRONT_END_BYTES + needs->process);
        *bytes = (size_t)fmin(wanted, fmax(0, spare) / 8);
    } else if (wanted > fmax(0, left - (double)needs->page)) {
        return FAIL(error, STATUS_NO_MEMORY,
                    "the image cache needs %.2f GiB of memory, and %.2f GiB is left beside the "
                    "weights; lower --mm-processor-cache-gb",
                    wanted * 0x1p-30, fmax(0, left) * 0x1p-30);
    }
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
    const double left = memory_left(&needs); // the share is only for weights and caches
    const float share = options->gpu_memory_utilization;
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

    const int wanted_len = options->max_model_len > 0 ? options->max_model_len : model_len;
    const size_t store = options->store_bytes < SIZE_MAX ? options->store_bytes : 0;
    if (store > needs.available - least)
        return FAIL(error, STATUS_NO_MEMORY,
                    "%.2f GiB of memory for stored responses is not left beside the weights; lower "
                    "--responses-store-bytes",
                    gibibytes(store));
    needs.activations += store;
    size_t images;
    TRY(size_image_cache(options, wanted_len, &needs, &images, error));
    needs.activations += images;
    TRY(share_with_requests(options, wanted_len, left - (double)(images + store), needs, capacity,
                            error));
    capacity->store_bytes = options->store_bytes < SIZE_MAX
                                ? store
                                : MIN(capacity->request_bytes / STORE_DIVISOR, AMPLE_STORE_BYTES);
    capacity->image_bytes = images / MAX(needs.replica_count, 1);
    return STATUS_OK;
}
