// Lays a prepared model out on the machine, and sizes its caches. None of the memory is taken.
#include "engine/base/log.h"
#include "engine/files/model_files.h"
#include "engine/files/tensor_file.h"
#include "engine/load/checkpoint/sidecars.h"
#include "engine/load/config/family.h"
#include "engine/load/config/quantization_config.h"
#include "engine/load/weights/unread.h"
#include "engine/place/offload.h"
#include "engine/place/report.h"
#include "engine/runtime/internal.h"
#include "numa/quota.h"

static Status add_mtp_sidecar(Runtime *runtime, Error *error) {
    const ModelConfig *config = &runtime->config;
    Checkpoint *checkpoint = &runtime->input.checkpoint;
    if (runtime->speculation.most_predicted == 0 || !checkpoint->tensors ||
        !tensors_are_gguf(checkpoint->tensors) ||
        checkpoint_has(checkpoint, config, (WeightName){MTP_HEAD, "fc"}))
        return STATUS_OK;
    char *path;
    Status status = sidecars_find_mtp(runtime->folder, config, &path, error);
    if (status == STATUS_NOT_FOUND)
        return STATUS_OK;
    if (status == STATUS_OK)
        status = checkpoint_add_mtp(checkpoint, path, error);
    free(path);
    return status != STATUS_OK && speculation_give_way(&runtime->speculation, error->message)
               ? STATUS_OK
               : status;
}

static void prepare_for_drafts(Runtime *runtime) {
    const Speculation *speculation = &runtime->speculation;
    ModelConfig *config = &runtime->config;
    config->layers_of_kind[LAYER_ATTENTION] -= config->has_mtp;
    config->draft_rows = speculation_depth(speculation) > 0 ? speculation->step_rows : 0;
    config->has_mtp = speculation->most_predicted > 0;
    config->stores_mtp = config->has_mtp && !speculation->is_optional;
    config->layers_of_kind[LAYER_ATTENTION] += config->has_mtp;
    config->draft_vocabulary = speculation->draft_vocabulary;
}

static Status lay_out(Runtime *runtime, Error *error) {
    PlacementInput *input = &runtime->input;
    const Tower *tower = runtime->multimodal.towers[0];
    input->tower_bytes = tower ? tower_bytes(tower) : 0;
    input->tower_device_bytes = tower ? tower->device_bytes : 0;
    prepare_for_drafts(runtime);
    placement_free(&runtime->placement);
    TRY(placement_create(input, runtime->settings.strategy, &runtime->placement, error));
    return unread_check_text(&runtime->placement->sources, &input->checkpoint, &runtime->config,
                             error);
}

// `total` is what --gpu-memory-utilization takes its share of.
static Status place(Runtime *runtime, const EngineOptions *options, size_t total, Error *error) {
    TRY(add_mtp_sidecar(runtime, error));
    TRY(runtime_check_mtp_head(runtime, error));
    TRY(checkpoint_check_tie(&runtime->input.checkpoint, &runtime->config, error));
    const double share = options->gpu_memory_utilization * (double)total;
    const size_t available = runtime->settings.topology.host_memory;
    runtime->input.memory_limit =
        share > 0 && share < (double)available ? (size_t)share : available;
    runtime->input.wanted_tokens =
        options->max_model_len > 0 ? options->max_model_len : runtime->config.max_positions;
    const bool tower_is_bf16 = runtime->tier->has_bf16 && !runtime->input.precision.exact;
    TRY(multimodal_plan(&runtime->multimodal, runtime->folder, options, &runtime->input,
                        tower_is_bf16 ? FLOAT_BF16 : FLOAT_F32, error));
    const Status status = lay_out(runtime, error);
    const bool head_may_be_why = status != STATUS_OK && runtime->config.has_mtp;
    return head_may_be_why && speculation_give_way(&runtime->speculation, error->message)
               ? lay_out(runtime, error)
               : status;
}

void runtime_report_sidecars(const Runtime *runtime) {
    const Tensors *mtp = runtime->input.checkpoint.mtp;
    if (mtp)
        log_info("the MTP head is from %s", tensors_at(mtp, 0)->file->path);
    speculation_log(&runtime->speculation);
    multimodal_warn(&runtime->multimodal);
    if (!runtime->multimodal.towers[0] && runtime->input.precision.offload & OFFLOAD_VISION)
        log_warning("--offload vision has no effect, since no vision tower is loaded");
}

static Status plan_capacity(Runtime *runtime, EngineOptions options, size_t total, Error *error) {
    const Topology *topology = &runtime->settings.topology;
    const size_t process =
        sizing_process_bytes(runtime, options.max_num_seqs > 0 ? options.max_num_seqs : HEAD_ROWS);
    multimodal_widen(&runtime->multimodal, &options, &runtime->input, runtime->placement,
                     process + LEAST_FRONT_END_BYTES);
    if (topology->is_numa || !topology->is_real)
        TRY(placement_check_nodes(runtime->placement, error));

    const bool by_variable =
        options.kv_cache_memory_bytes == 0 && runtime->settings.kv_bytes_a_group > 0;
    options.kv_cache_memory_bytes = placement_kv_bytes(&runtime->input, &runtime->placement->plan);
    MemoryNeeds needs = sizing_needs(runtime);
    needs.total = total;
    needs.process = process;
    needs.mappable = topology->is_real ? quota_address_bytes("") : 0;
    needs.kv_setting = by_variable ? "VLLM_CPU_KVCACHE_SPACE" : NULL;
    if (runtime->multimodal.towers[0])
        needs.image_cache = runtime->multimodal.cache_bytes * needs.replica_count;
    return capacity_plan(&options, runtime->config.max_positions, needs, &runtime->capacity, error);
}

// Why the drafts cost too much, though the caches fit; or NULL.
static const char *cost_of_drafts(const Runtime *runtime) {
    if (runtime->config.has_mtp && runtime->capacity.max_model_len < runtime->input.wanted_tokens)
        return "the context would be shorter; to have it, lower --max-model-len";
    const MemoryReport report = sizing_report(runtime, true);
    return memory_total(report.full) > runtime->settings.topology.host_memory
               ? "memory would run out once the caches are full"
               : NULL;
}

// What the user has not asked for gives way if there is no room for it: first drafts, and then a
// tower that merely lay beside the model.
static Status size_caches(Runtime *runtime, const EngineOptions *options, size_t total,
                          Error *error) {
    for (;;) {
        const Status status = plan_capacity(runtime, *options, total, error);
        const bool is_short = status == STATUS_NO_MEMORY;
        const char *reason = is_short              ? error->message
                             : status == STATUS_OK ? cost_of_drafts(runtime)
                                                   : NULL;
        const bool gives_way = (reason && speculation_give_way(&runtime->speculation, reason)) ||
                               (is_short && multimodal_give_way(&runtime->multimodal, reason));
        if (!gives_way)
            return status;
        TRY(lay_out(runtime, error));
    }
}

HubSidecars runtime_wanted_sidecars(const Runtime *runtime, const EngineOptions *options) {
    return (HubSidecars){.mmproj = runtime->config.family->has_vision && !options->images.mmproj &&
                                   multimodal_is_wanted(&runtime->multimodal, &options->images),
                         .mtp = runtime->speculation.most_predicted > 0 &&
                                !runtime->speculation.is_optional};
}

Status runtime_open_headers(Runtime *runtime, const EngineOptions *options, Error *error) {
    TRY(hub_fetch_headers(runtime->files, runtime_wanted_sidecars(runtime, options),
                          &runtime->folder, error));
    return checkpoint_open(runtime->folder, options->hf_overrides, &runtime->input.checkpoint,
                           error);
}

// A plan downloads no weights. Their headers give their formats, or failing that the config.
static void find_formats(Runtime *runtime, const EngineOptions *options) {
    Checkpoint *checkpoint = &runtime->input.checkpoint;
    const Json *overrides = options->hf_overrides;
    Error cause, ignored;
    const Status status = runtime_open_headers(runtime, options, &cause);
    if (status == STATUS_OK)
        return;
    checkpoint_close(checkpoint);
    if (scheme_read(runtime->folder, overrides, &checkpoint->scheme, &ignored) != STATUS_OK)
        checkpoint->scheme = (Scheme){0};
    if (status != STATUS_NOT_FOUND)
        log_warning("the weights cannot be read: %s", cause.message);
    if (model_is_gguf(runtime->folder) ||
        (checkpoint->scheme.is_present && checkpoint->scheme.bits == 0))
        log_warning("the plan is for BF16 weights, since the checkpoint's own cannot be read yet");
}

// This machine's memory has no bearing on another's plan.
static size_t planned_memory(const Topology *topology) {
    if (topology->is_real)
        return quota_total_memory_bytes("");
    size_t total = 0;
    for (const Node *node = topology->nodes; node < topology->nodes + topology->node_count; node++)
        if (!checked_add(total, node->memory, &total))
            total = SIZE_MAX;
    return total;
}

Status runtime_place(Runtime *runtime, const EngineOptions *options, Error *error) {
    Topology *topology = &runtime->settings.topology;
    if (!topology->is_real)
        topology->host_memory = planned_memory(topology);
    if (!runtime->dummy)
        find_formats(runtime, options);
    return place(runtime, options, planned_memory(topology), error);
}

Status runtime_report_plan(Runtime *runtime, const EngineOptions *options, bool as_json,
                           Buffer *out, Error *error) {
    TRY(runtime_place(runtime, options, error));
    const size_t total = planned_memory(&runtime->settings.topology);
    Error refusal;
    const Status status = size_caches(runtime, options, total, &refusal);
    if (!runtime->placement)
        return FAIL(error, status, "%s", refusal.message);
    const bool starts = status == STATUS_OK;
    runtime_report_sidecars(runtime);
    const CacheEstimate caches = {runtime->capacity.max_model_len, runtime->capacity.max_num_seqs,
                                  starts ? NULL : refusal.message, sizing_report(runtime, starts)};
    return placement_report(&runtime->input, runtime->placement, caches, as_json, out, error);
}

Status runtime_fit(Runtime *runtime, const EngineOptions *options, Error *error) {
    const size_t total = quota_total_memory_bytes("");
    TRY(place(runtime, options, total, error));
    TRY(size_caches(runtime, options, total, error));
    const Plan *plan = &runtime->placement->plan;
    TRY(pool_check_threads(plan_threads(plan, (Range){0, plan->team_count}), error));
    return runtime->device
               ? device_check_room(runtime->device,
                                   placement_device_bytes(&runtime->input, runtime->placement),
                                   error)
               : STATUS_OK;
}
