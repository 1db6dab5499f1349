// From the options to the configs, the kernels and the machine.
#include "engine/files/model_files.h"
#include "engine/load/config/family.h"
#include "engine/load/config/quantization_config.h"
#include "engine/model/dummy_routing.h"
#include "engine/runtime/internal.h"
#include "engine/runtime/tuning.h"

enum {
    WANTED_SLOTS = 4 // that placement makes room for, unless the user sets a number
};

static Status apply_tuning(Runtime *runtime, const EngineOptions *options, Error *error) {
    Setup setup;
    TRY(tuning_resolve(options, runtime->tier, &setup, error));
    runtime->kernels = setup.kernels;
    if (!runtime->input.precision.exact)
        kernels_prefer_splits(&runtime->kernels);
    if (options->deterministic)
        kernels_make_invariant(&runtime->kernels);
    runtime->input.with_onednn = setup.with_onednn && !options->deterministic;
    runtime->settings.request.small_pages = !setup.huge_pages;
    return STATUS_OK;
}

static Status read_configs(Runtime *runtime, const EngineOptions *options, Error *error) {
    TRY(config_read(runtime->folder, options->hf_overrides, &runtime->config, &runtime->generation,
                    error));
    runtime->config.is_deterministic = options->deterministic;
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

Status runtime_check_mtp_head(Runtime *runtime, Error *error) {
    const ModelConfig *config = &runtime->config;
    const Checkpoint *checkpoint = &runtime->input.checkpoint;
    Speculation *speculation = &runtime->speculation;
    const bool has_head = checkpoint->tensors
                              ? checkpoint_has(checkpoint, config, (WeightName){MTP_HEAD, "fc"})
                              : config->family->has_mtp;
    if (speculation->is_optional && (!has_head || runtime->dummy))
        speculation->most_predicted = 0;
    if (has_head || speculation->most_predicted == 0)
        return STATUS_OK;
    return FAIL(error, STATUS_UNSUPPORTED,
                "--speculative-config: the checkpoint has no MTP head (the tensor mtp.fc.weight, "
                "or nextn.eh_proj.weight in a GGUF file or in an mtp-*.gguf beside it); use one "
                "that has it, or the method suffix");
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
    TRY(speculation_read(options, &runtime->speculation, error));
    TRY(multimodal_open(&runtime->multimodal, &options->images, error));
    runtime->tier =
        runtime->is_rehearsal && options->isa ? options->isa : tier_choose_aloud(options->isa);
    TRY(placement_settings_read(options, &runtime->settings, error));
    TRY(apply_tuning(runtime, options, error));
    TRY(hub_open(options->model, options->revision, &runtime->files, error));
    runtime->folder = hub_path(runtime->files);
    TRY(read_configs(runtime, options, error));
    TRY(runtime_check_mtp_head(runtime, error));
    TRY(set_imbalance(runtime, options->expert_imbalance, error));
    runtime->may_lack_tokenizer = runtime->dummy || model_is_gguf(runtime->folder);
    return runtime->dummy ? STATUS_OK : check_format(runtime->folder, options, error);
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
