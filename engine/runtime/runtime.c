#include "engine/runtime/runtime.h"

#include <xxhash.h>

#include "engine/base/clock.h"
#include "engine/base/log.h"
#include "engine/files/model_files.h"
#include "engine/files/tensor_file.h"
#include "engine/load/checkpoint/sidecars.h"
#include "engine/load/config/family.h"
#include "engine/load/config/quantization_config.h"
#include "engine/load/weights/unread.h"
#include "engine/load/weights/weights.h"
#include "engine/model/dummy_routing.h"
#include "engine/model/onednn_prefill.h"
#include "engine/place/offload.h"
#include "engine/place/report.h"
#include "engine/runtime/announce.h"
#include "engine/runtime/load_progress.h"
#include "engine/runtime/options.h"
#include "engine/runtime/sizing.h"
#include "engine/runtime/tuning.h"
#include "numa/quota.h"

enum {
    WANTED_SLOTS = 4, // that placement makes room for, unless the user sets a number
};

static Status apply_tuning(Runtime *runtime, const EngineOptions *options, Error *error) {
    Setup setup;
    TRY(tuning_resolve(options, runtime->tier, &setup, error));
    runtime->kernels = setup.kernels;
    if (!runtime->input.precision.exact)
        kernels_prefer_splits(&runtime->kernels);
    runtime->input.with_onednn = setup.with_onednn;
    runtime->settings.request.small_pages = !setup.huge_pages;
    return STATUS_OK;
}

static Status read_configs(Runtime *runtime, const EngineOptions *options, Error *error) {
    TRY(config_read(runtime->folder, options->hf_overrides, &runtime->config, &runtime->generation,
                    error));
    return generation_customize(&runtime->generation, options->generation_config,
                                options->override_generation_config, error);
}

static Status check_format(const char *model, const EngineOptions *options, Error *error) {
    const bool is_gguf = model_is_gguf(model);
    if (options->load_format == (is_gguf ? LOAD_SAFETENSORS : LOAD_GGUF))
        return FAIL(error, STATUS_INVALID,
                    "--load-format %s does not fit %s; leave it out, and for GGUF name the .gguf "
                    "file or MODEL:Q4_K_M",
                    is_gguf ? "safetensors" : "gguf", model);
    return scheme_read(model, options->hf_overrides, &(Scheme){0}, error);
}

// A rehearsal makes its routes up, by default about as unevenly as Granite's router sends text.
static Status set_imbalance(Runtime *runtime, float imbalance, Error *error) {
    FfnConfig *ffn = &runtime->config.ffn;
    if (imbalance == 0 && runtime->is_rehearsal && ffn->experts > 0)
        imbalance = fminf(2.8F, (float)ffn->experts / (float)ffn->active_experts);
    runtime->imbalance = imbalance;
    if (imbalance == 0)
        return STATUS_OK;
    if (ffn->experts == 0)
        return FAIL(error, STATUS_INVALID,
                    "--expert-imbalance needs a model with experts; leave it out");
    const float most = (float)ffn->experts / (float)ffn->active_experts;
    if (!(imbalance >= 1 && imbalance <= most))
        return FAIL(
            error, STATUS_INVALID,
            "--expert-imbalance cannot be %g when a token takes %d of %d experts; give 1 to %g",
            imbalance, ffn->active_experts, ffn->experts, most);
    ffn->dummy_decay = dummy_routing_decay(ffn, imbalance);
    return STATUS_OK;
}

// Until the weights have been seen, and for random ones, there is a head if the family has one.
static Status check_mtp_head(const Runtime *runtime, Error *error) {
    const ModelConfig *config = &runtime->config;
    const Checkpoint *checkpoint = &runtime->input.checkpoint;
    if (runtime->speculation.method != DRAFT_MTP ||
        (checkpoint->tensors ? checkpoint_has(checkpoint, config, (WeightName){MTP_HEAD, "fc"})
                             : config->family->has_mtp))
        return STATUS_OK;
    return FAIL(error, STATUS_UNSUPPORTED,
                "--speculative-config: the checkpoint has no MTP head (the tensor mtp.fc.weight, "
                "or nextn.eh_proj.weight in a GGUF file or in an mtp-*.gguf beside it); use one "
                "that has it, or the method ngram");
}

static Status add_mtp_sidecar(Runtime *runtime, Error *error) {
    const ModelConfig *config = &runtime->config;
    Checkpoint *checkpoint = &runtime->input.checkpoint;
    if (runtime->speculation.method != DRAFT_MTP || !checkpoint->tensors ||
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
    return status;
}

Status runtime_prepare(Runtime *runtime, const EngineOptions *options, Error *error) {
    TRY(engine_options_check(options, error));
    const Precision precision = engine_options_precision(options);
    runtime->dummy = options->load_format == LOAD_DUMMY;
    runtime->input = (PlacementInput){
        .settings = &runtime->settings,
        .config = &runtime->config,
        .kernels = &runtime->kernels,
        .precision = precision,
        .max_rows = options->max_num_batched_tokens > 0 ? options->max_num_batched_tokens
                                                        : DEFAULT_BATCH_TOKENS,
        .memory_limit = SIZE_MAX,
        .wanted_slots = options->max_num_seqs > 0 ? options->max_num_seqs : WANTED_SLOTS,
        .kv_bytes_a_replica = options->kv_cache_memory_bytes,
    };
    TRY(speculation_read(options->speculative_config, options->model, &runtime->speculation,
                         error));
    TRY(multimodal_open(&runtime->multimodal, &options->images, error));
    if (precision.offload & OFFLOAD_HEAD && runtime->speculation.method == DRAFT_MTP &&
        runtime->speculation.draft_vocabulary == 0)
        return FAIL(error, STATUS_INVALID,
                    "drafts cannot use the full head when it is on the GPU; leave draft_head out");
    runtime->tier =
        runtime->is_rehearsal && options->isa ? options->isa : tier_choose_aloud(options->isa);
    TRY(placement_settings_read(options, &runtime->settings, error));
    TRY(apply_tuning(runtime, options, error));
    TRY(hub_open(options->model, options->revision, &runtime->files, error));
    runtime->folder = hub_path(runtime->files);
    TRY(read_configs(runtime, options, error));
    TRY(check_mtp_head(runtime, error));
    TRY(set_imbalance(runtime, options->expert_imbalance, error));
    runtime->may_lack_tokenizer = runtime->dummy || model_is_gguf(runtime->folder);
    return runtime->dummy ? STATUS_OK : check_format(runtime->folder, options, error);
}

static void prepare_for_drafts(Runtime *runtime) {
    const Speculation *speculation = &runtime->speculation;
    ModelConfig *config = &runtime->config;
    config->checks_drafts = speculation->method != DRAFT_NONE;
    config->has_mtp = speculation->method == DRAFT_MTP;
    config->layers_of_kind[LAYER_ATTENTION] += config->has_mtp;
    config->draft_vocabulary = speculation->draft_vocabulary;
}

static Status lay_out(Runtime *runtime, Error *error) {
    PlacementInput *input = &runtime->input;
    const Tower *tower = runtime->multimodal.towers[0];
    input->tower_bytes = tower ? tower_bytes(tower) : 0;
    input->tower_device_bytes = tower ? tower->device_bytes : 0;
    placement_free(&runtime->placement);
    TRY(placement_create(input, runtime->settings.strategy, &runtime->placement, error));
    return unread_check_text(&runtime->placement->sources, &input->checkpoint, &runtime->config,
                             error);
}

// `total` is what --gpu-memory-utilization takes its share of.
static Status place(Runtime *runtime, const EngineOptions *options, size_t total, Error *error) {
    TRY(add_mtp_sidecar(runtime, error));
    TRY(check_mtp_head(runtime, error));
    prepare_for_drafts(runtime);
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
    return lay_out(runtime, error);
}

// Not for a preview, whose findings the load repeats.
static void report_sidecars(const Runtime *runtime) {
    const Tensors *mtp = runtime->input.checkpoint.mtp;
    if (mtp)
        log_info("the MTP head is from %s", tensors_at(mtp, 0)->file->path);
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
    MemoryNeeds needs = capacity_needs(runtime->placement, topology->host_memory);
    needs.total = total;
    needs.process = process;
    needs.mappable = topology->is_real ? quota_address_bytes("") : 0;
    needs.kv_setting = by_variable ? "VLLM_CPU_KVCACHE_SPACE" : NULL;
    if (runtime->multimodal.towers[0])
        needs.image_cache = runtime->multimodal.cache_bytes * needs.replica_count;
    return capacity_plan(&options, runtime->config.max_positions, needs, &runtime->capacity, error);
}

// A tower that merely lay beside the model gives way if there is no room for both.
static Status size_caches(Runtime *runtime, const EngineOptions *options, size_t total,
                          Error *error) {
    const Status status = plan_capacity(runtime, *options, total, error);
    if (status != STATUS_NO_MEMORY || !multimodal_give_way(&runtime->multimodal, error->message))
        return status;
    TRY(lay_out(runtime, error));
    return plan_capacity(runtime, *options, total, error);
}

static HubSidecars wanted_sidecars(const Runtime *runtime, const EngineOptions *options) {
    return (HubSidecars){.mmproj = runtime->config.family->has_vision && !options->images.mmproj &&
                                   multimodal_is_wanted(&runtime->multimodal, &options->images),
                         .mtp = runtime->speculation.method == DRAFT_MTP};
}

// From the headers alone, if the weights are not here. `folder` is then where those are.
static Status open_headers(Runtime *runtime, const EngineOptions *options, Error *error) {
    TRY(hub_fetch_headers(runtime->files, wanted_sidecars(runtime, options), &runtime->folder,
                          error));
    return checkpoint_open(runtime->folder, options->hf_overrides, &runtime->input.checkpoint,
                           error);
}

// A plan downloads no weights. Their headers give their formats, or failing that the config.
static void find_formats(Runtime *runtime, const EngineOptions *options) {
    Checkpoint *checkpoint = &runtime->input.checkpoint;
    const Json *overrides = options->hf_overrides;
    Error cause, ignored;
    const Status status = open_headers(runtime, options, &cause);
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
    report_sidecars(runtime);
    const CacheOutcome caches = {runtime->capacity.max_model_len, runtime->capacity.max_num_seqs,
                                 starts ? NULL : refusal.message, sizing_report(runtime, starts)};
    return placement_report(&runtime->input, runtime->placement, caches, as_json, out, error);
}

// Of the multipliers and the router's softmax. It is 0 if they are the usual ones.
static uint64_t hash_variations(const ModelConfig *config) {
    const float all[] = {
        config->embedding_scale - 1,
        config->residual_epsilon - config->norm_epsilon,
        config->logits_scale - 1,
        config->attention.scale - 1 / sqrtf((float)config->attention.head_size),
        config->ffn.experts > 0 && !config->ffn.normalizes_top_k ? 1 : 0,
    };
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (all[i] != 0)
            return XXH3_64bits(all, sizeof all);
    return 0;
}

// Files on disk are keyed by this, so it must not change from one release to the next. The weights'
// hash covers the parts of the config that their shapes show. A tuning profile is left out: it
// moves results only as the size of a batch does.
static void identify(Runtime *runtime, const EngineOptions *options, uint64_t weights_hash) {
    const ModelConfig *config = &runtime->config;
    const AttentionConfig *attention = &config->attention;
    const Precision *precision = &runtime->input.precision;
    const uint64_t facts[] = {
        weights_hash + hash_variations(config) + float_to_bits(config->ffn.dummy_decay),
        !config->family->zero_centered_norms,
        config->ffn.active_experts,
        config->delta.key_heads,
        attention->head_size,
        float_to_bits(config->norm_epsilon),
        float_to_bits(attention->rope_scale),
        XXH3_64bits(attention->rope_frequencies, attention->rope_pairs * sizeof(float)),
        precision->exact,
        precision->ffn,
        precision->dense,
        precision->kv,
        runtime->tier->cache_id,
        options->prefill_gemm == GEMM_ONEDNN,
    };
    const XXH128_hash_t hash = XXH3_128bits_withSeed(facts, sizeof facts, precision->offload);
    runtime->identity[0] = hash.low64;
    runtime->identity[1] = hash.high64;
}

static bool is_crowded(const void *context, double share) {
    const Runtime *runtime = context;
    return !sizing_nodes_are_free(runtime, share);
}

static Status load_weights(Runtime *runtime, const EngineOptions *options, Error *error) {
    Placement *placement = runtime->placement;
    Plan *plan = &placement->plan;
    if (!sizing_dwarfs_tokenizer(runtime))
        TRY(background_finish(&runtime->beside, error));
    if (plan->bound && !memory_can_bind(plan->teams[0].node->id)) {
        log_warning("Linux denies mbind, as Docker does by default, so memory is placed by first "
                    "touch; that serves as well while every node has memory free, and the sysctl "
                    "kernel.numa_balancing is 0");
        plan->bound = false;
    }
    TRY(placement_map(placement, runtime->capacity.mapped_pages, runtime->capacity.mapped_slots,
                      error));

    const Precision *precision = &runtime->input.precision;
    LoadProgress progress =
        load_progress_start(options, placement_weight_bytes(placement),
                            precision->ffn != QUANTIZE_NONE || precision->dense != QUANTIZE_NONE);
    const Topology *topology = &runtime->settings.topology;
    uint64_t hash = 0;
    const Loading loading = {
        .is_crowded = topology->is_real && topology->is_numa ? is_crowded : NULL,
        .crowded_context = runtime,
        .on_progress = load_progress_update,
        .progress_context = &progress,
        .hash = options->prefix_cache_dir ? &hash : NULL,
        .beside = &runtime->beside,
    };
    TRY(weights_load(&placement->sources, plan, &loading, error));
    if (options->prefix_cache_dir)
        identify(runtime, options, hash);
    for (int r = 0; r < plan->replica_count && runtime->input.with_onednn; r++)
        TRY(onednn_prefill_enable(&placement->replicas[r], error));

    runtime->locality = locality_create(placement, topology->is_real);
    return STATUS_OK;
}

static Status map_device(Runtime *runtime, Error *error) {
    const size_t bytes = placement_device_bytes(&runtime->input, runtime->placement);
    log_info("offloading %.2f GiB to the %s", gibibytes(bytes),
             device_facts(runtime->device)->name);
    OffloadOutlook outlook;
    TRY(placement_weigh_offload(&runtime->input, runtime->placement, &outlook, error));
    offload_warn(outlook);
    return placement_map_device(runtime->placement, runtime->device, error);
}

// Everything is sized, and checked against the memory there is, before anything large is taken.
static Status fit(Runtime *runtime, const EngineOptions *options, Error *error) {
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

static Status open_device(Runtime *runtime, Error *error) {
    return runtime->input.precision.offload && !runtime->device
               ? device_open(&runtime->device, error)
               : STATUS_OK;
}

// Takes the steps of loading that read no weights, and leaves `runtime` as it was.
static Status check_headers(Runtime *runtime, const EngineOptions *options, Error *error) {
    TRY(open_device(runtime, error));
    const ModelConfig config = runtime->config;
    Status status = open_headers(runtime, options, error);
    if (status == STATUS_OK)
        status = fit(runtime, options, error);
    placement_free(&runtime->placement);
    checkpoint_close(&runtime->input.checkpoint);
    multimodal_close(&runtime->multimodal);
    runtime->multimodal = (Multimodal){0};
    runtime->config = config;
    runtime->folder = hub_path(runtime->files);
    if (status == STATUS_IO) // the model is not to blame, as when a proxy refuses ranges
        log_warning("the model cannot be checked before its download: %s", error->message);
    else if (status != STATUS_OK)
        return status;
    return multimodal_open(&runtime->multimodal, &options->images, error);
}

Status runtime_preview(Runtime *runtime, const EngineOptions *options, Error *error) {
    if (!runtime->dummy) {
        if (hub_lacks_weights(runtime->files))
            TRY(check_headers(runtime, options, error));
        TRY(hub_check_weights(runtime->files, wanted_sidecars(runtime, options), error));
    }
    return hub_fetch_tokenizer(runtime->files, error);
}

static Status place_and_load(Runtime *runtime, const EngineOptions *options, Error *error) {
    const double start = clock_seconds();
    TRY(fit(runtime, options, error));
    report_sidecars(runtime);
    if (runtime->device)
        TRY(map_device(runtime, error));
    TRY(load_weights(runtime, options, error));
    placement_describe(runtime->placement, runtime->tier->name, &runtime->description);
    announce_runtime(runtime, options, clock_seconds() - start);
    sources_free(&runtime->placement->sources); // they point into the checkpoint
    return multimodal_load(&runtime->multimodal, &runtime->input, runtime->placement,
                           runtime->device, error);
}

Status runtime_load(Runtime *runtime, const EngineOptions *options, Error *error) {
    // Under a limit on address space, the caches are sized by what that work has left.
    if ((!runtime->dummy && hub_lacks_weights(runtime->files)) ||
        quota_address_bytes("") < SIZE_MAX)
        TRY(background_finish(&runtime->beside, error));
    TRY(open_device(runtime, error));
    if (!runtime->dummy) {
        TRY(hub_fetch_weights(runtime->files, wanted_sidecars(runtime, options), error));
        runtime->folder = hub_path(runtime->files);
        TRY(checkpoint_open(runtime->folder, options->hf_overrides, &runtime->input.checkpoint,
                            error));
    }
    const Status status = place_and_load(runtime, options, error);
    pool_leave(); // threads that the caller starts would inherit its pinning
    checkpoint_close(&runtime->input.checkpoint);
    if (status == STATUS_OK && !runtime->dummy)
        hub_mark_loaded(runtime->files);
    return status;
}

void runtime_close(Runtime *runtime) {
    multimodal_close(&runtime->multimodal);
    locality_destroy(&runtime->locality);
    placement_free(&runtime->placement);
    device_close(&runtime->device);
    checkpoint_close(&runtime->input.checkpoint);
    topology_free(&runtime->settings.topology);
    buffer_free(&runtime->description);
    hub_close(&runtime->files);
    *runtime = (Runtime){0};
}
