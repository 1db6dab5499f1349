// Fetches the weights, takes the planned memory, and fills it.
#include "engine/base/clock.h"
#include "engine/base/log.h"
#include "engine/load/weights/weights.h"
#include "engine/model/onednn_prefill.h"
#include "engine/place/offload.h"
#include "engine/place/report.h"
#include "engine/runtime/identity.h"
#include "engine/runtime/internal.h"
#include "engine/runtime/load_progress.h"
#include "numa/quota.h"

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
    Error draft_failure = {""};
    const LoadOptions loading = {
        .is_crowded = topology->is_real && topology->is_numa ? is_crowded : NULL,
        .crowded_context = runtime,
        .on_progress = load_progress_update,
        .progress_context = &progress,
        .hash = options->prefix_cache_dir ? &hash : NULL,
        .draft_failure = runtime->speculation.is_optional ? &draft_failure : NULL,
        .beside = &runtime->beside,
    };
    TRY(weights_load(&placement->sources, plan, &loading, error));
    if (*draft_failure.message) {
        log_warning("the MTP head is left out: %s", draft_failure.message);
        runtime->speculation.most_predicted = 0;
    }
    if (options->prefix_cache_dir)
        identity_of_model(&runtime->config, hash, *precision, runtime->tier, options->prefill_gemm,
                          runtime->identity);
    for (int r = 0; r < plan->replica_count && runtime->input.with_onednn; r++)
        TRY(onednn_prefill_enable(&placement->replicas[r], error));

    runtime->locality = locality_create(placement, topology->is_real);
    return STATUS_OK;
}

static Status map_device(Runtime *runtime, Error *error) {
    const size_t bytes = placement_device_bytes(&runtime->input, runtime->placement);
    log_info("offloading %.2f GiB to the %s", gibibytes(bytes), device_info(runtime->device)->name);
    OffloadEstimate estimate;
    TRY(placement_weigh_offload(&runtime->input, runtime->placement, &estimate, error));
    offload_warn(estimate);
    return placement_map_device(runtime->placement, runtime->device, error);
}

static Status open_device(Runtime *runtime, Error *error) {
    const bool is_needed = runtime->input.precision.offload && !runtime->device;
    return is_needed ? device_open(&runtime->device, error) : STATUS_OK;
}

// Takes the steps of loading that read no weights, and leaves `runtime` as it was.
static Status check_headers(Runtime *runtime, const EngineOptions *options, Error *error) {
    TRY(open_device(runtime, error));
    const ModelConfig config = runtime->config;
    Status status = runtime_open_headers(runtime, options, error);
    if (status == STATUS_OK)
        status = runtime_fit(runtime, options, error);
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
        TRY(hub_check_weights(runtime->files, runtime_wanted_sidecars(runtime, options), error));
    }
    return hub_fetch_tokenizer(runtime->files, error);
}

static Status place_and_load(Runtime *runtime, const EngineOptions *options, Error *error) {
    const double start = clock_seconds();
    TRY(runtime_fit(runtime, options, error));
    runtime_report_sidecars(runtime);
    if (runtime->device)
        TRY(map_device(runtime, error));
    TRY(load_weights(runtime, options, error));
    placement_describe(runtime->placement, runtime->tier->name, &runtime->description);
    runtime_announce(runtime, options, clock_seconds() - start);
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
        TRY(hub_fetch_weights(runtime->files, runtime_wanted_sidecars(runtime, options), error));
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
