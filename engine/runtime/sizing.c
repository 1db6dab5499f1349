// Adds up the memory that start-up has sized, by use.
#include "engine/cache/suffix_index.h"
#include "engine/runtime/internal.h"
#include "engine/sample/sampler.h"
#include "numa/quota.h"

// What no part of the engine sizes beforehand. These are fitted to measurements on Debian.
enum {
    PROGRAM_BYTES = 24 << 20,  // code, libraries and connections
    THREAD_BYTES = 64 << 10,   // the stack that a compute thread touches
    TOKENIZER_ITEM_BYTES = 400 // for each token of the vocabulary
};

size_t sizing_process_bytes(const Runtime *runtime, size_t sequences) {
    const Plan *plan = &runtime->placement->plan;
    const size_t threads = plan_threads(plan, (Range){0, plan->team_count});
    const size_t sampler = sizeof(float) + sizeof(TokenScore); // for each token, of each stream
    const size_t rows = MIN(sequences * (1 + speculation_depth(&runtime->speculation)), HEAD_ROWS);
    return PROGRAM_BYTES + threads * THREAD_BYTES +
           runtime->config.vocab_size *
               (TOKENIZER_ITEM_BYTES + plan->replica_count * rows * sampler);
}

MemoryNeeds sizing_needs(const Runtime *runtime) {
    MemoryNeeds needs = capacity_needs(runtime->placement, runtime->settings.topology.host_memory);
    if (runtime->speculation.most_copied > 0)
        needs.activations += needs.replica_count * sizeof(SuffixIndex);
    return needs;
}

bool sizing_dwarfs_tokenizer(const Runtime *runtime) {
    return placement_weight_bytes(runtime->placement) / 20 >=
           (size_t)runtime->config.vocab_size * TOKENIZER_ITEM_BYTES;
}

static FormatSource format_source(const Checkpoint *checkpoint) {
    return checkpoint->tensors           ? FORMATS_FROM_FILES
           : checkpoint->scheme.bits > 0 ? FORMATS_FROM_CONFIG
                                         : FORMATS_ASSUMED;
}

MemoryReport sizing_report(const Runtime *runtime, bool starts) {
    const MemoryNeeds needs = sizing_needs(runtime);
    const size_t replicas = needs.replica_count;
    const Tower *tower = runtime->multimodal.towers[0];
    const size_t towers = tower ? replicas * tower_bytes(tower) : 0;
    const size_t workspaces = needs.activations - MIN(towers, needs.activations);
    const int context = runtime->input.wanted_tokens;
    const size_t one_context = CEIL_DIV((size_t)context, PAGE_TOKENS) * needs.page;
    MemoryReport report = {
        .least = {[USE_WEIGHTS] = needs.weights,
                  [USE_WORKSPACES] = workspaces,
                  [USE_VISION_TOWER] = replicas * runtime->input.tower_bytes,
                  [USE_STATES] = needs.slot,
                  [USE_KV_CACHE] = one_context,
                  [USE_REQUESTS] = LEAST_REQUEST_BYTES,
                  [USE_STORE] = LEAST_REQUEST_BYTES / STORE_DIVISOR,
                  [USE_PROCESS] = sizing_process_bytes(runtime, 1)},
        .least_kv_flag = ROUND_UP(CEIL_DIV(one_context, replicas), (size_t)1 << 20),
        .context = context,
        .formats = format_source(&runtime->input.checkpoint),
    };
    if (!starts)
        return report;

    const Capacity *capacity = &runtime->capacity;
    const size_t running = MIN(capacity->page_count * capacity->page_bytes, capacity->pool_bytes);
    size_t *full = report.full;
    full[USE_WEIGHTS] = needs.weights;
    full[USE_WORKSPACES] = workspaces;
    full[USE_VISION_TOWER] = towers;
    full[USE_IMAGE_CACHE] = replicas * capacity->image_bytes;
    full[USE_STATES] = capacity->max_num_seqs * needs.slot;
    full[USE_KV_CACHE] = replicas * running;
    full[USE_PREFIX_CACHE] = replicas * (capacity->pool_bytes - running);
    full[USE_REQUESTS] = capacity->request_bytes;
    full[USE_STORE] = capacity->store_bytes;
    full[USE_PROCESS] = sizing_process_bytes(runtime, capacity->max_num_seqs);
    report.prefix_limit = replicas * capacity->prefix_bytes;
    return report;
}

bool sizing_nodes_are_free(const Runtime *runtime, double share) {
    const Plan *plan = &runtime->placement->plan;
    const Capacity *capacity = &runtime->capacity;
    // Caches that are bound displace the page cache as they grow. A replica's pool may fill with
    // pages, or with snapshots.
    const double pool = plan->bound ? 0 : (double)capacity->pool_bytes;
    const double pages = pool / fmax((double)capacity->page_bytes, 1);
    const double snapshots = pool / fmax((double)capacity->slot_bytes, 1);
    for (const Team *team = plan->teams; team < plan->teams + plan->team_count; team++) {
        double needed = 0;
        for (int i = 0; i < plan->team_count; i++) {
            const TeamLoad *load = &runtime->placement->loads[i];
            if (plan->teams[i].node == team->node)
                needed += (1 - share) * (double)load->weights + (double)load->workspace +
                          load->slot * capacity->max_num_seqs +
                          fmax(load->page * pages, load->slot * snapshots);
        }
        if (needed > (double)quota_node_free_bytes(runtime->settings.topology.root, team->node->id))
            return false;
    }
    return true;
}
