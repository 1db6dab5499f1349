#include "engine/runtime/multimodal.h"

#include "engine/base/file.h"
#include "engine/base/log.h"
#include "engine/files/model_files.h"
#include "engine/load/checkpoint/sidecars.h"
#include "engine/load/config/family.h"
#include "engine/load/weights/vision_weights.h"
#include "engine/runtime/capacity.h"
#include "engine/runtime/identity.h"

#define SHARE_FOR_LARGE_IMAGES 0.125 // of the memory that is spare

enum {
    AMPLE_PIXELS = 1 << 24 // Qwen's own limit
};

Status multimodal_open(Multimodal *multimodal, const ImageOptions *options, Error *error) {
    TRY(media_connector_open(&multimodal->connector, options, error));
    const double gib =
        options->has_cache_size ? options->mm_processor_cache_gb : DEFAULT_IMAGE_CACHE_GIB;
    multimodal->cache_bytes = (size_t)(gib * 0x1p30);
    return STATUS_OK;
}

bool multimodal_is_wanted(const Multimodal *multimodal, const ImageOptions *options) {
    return !options->language_model_only && multimodal->connector.most_images > 0;
}

static void drop_towers(Multimodal *multimodal) {
    for (size_t r = 0; r < COUNT_OF(multimodal->towers); r++)
        tower_free(&multimodal->towers[r]);
    checkpoint_close(&multimodal->checkpoint);
}

void multimodal_close(Multimodal *multimodal) {
    drop_towers(multimodal);
    free(multimodal->file);
    media_connector_close(&multimodal->connector);
}

static Tower *create_tower(const Multimodal *multimodal, const PlacementInput *input,
                           int most_pixels) {
    const Precision *precision = &input->precision;
    const SizeRule largest = {multimodal->setup.size.step, most_pixels, most_pixels};
    return tower_create(
        &multimodal->setup.tower, input->kernels, multimodal->type, resize_most_squares(largest),
        precision->offload & OFFLOAD_VISION ? device_stream_describe(precision->exact)
                                            : (DeviceStream){0});
}

static const Checkpoint *tower_checkpoint(const Multimodal *multimodal,
                                          const PlacementInput *input) {
    return multimodal->file ? &multimodal->checkpoint : &input->checkpoint;
}

static Status find_file(Multimodal *multimodal, const char *model, const char *named,
                        const ModelConfig *config, Error *error) {
    if (named && !(model_is_gguf(model) && config->family->has_vision))
        return FAIL(error, STATUS_INVALID,
                    "%s is not a GGUF file of a family that takes images; leave the flag out",
                    model);
    if (named && !file_exists(named))
        return FAIL(error, STATUS_NOT_FOUND, "there is no file %s; check its path", named);
    if (named)
        multimodal->file = mem_format("%s", named);
    if (named || !model_is_gguf(model))
        return STATUS_OK;
    if (!config->family->has_vision)
        return FAIL(error, STATUS_NOT_FOUND, "its family has none");
    TRY(sidecars_find_tower(model, config, &multimodal->file, error));
    multimodal->is_optional = strcmp(multimodal->file, model) != 0;
    return STATUS_OK;
}

static Status name_file(const Multimodal *multimodal, Status status, Error *error) {
    if (status != STATUS_OK && multimodal->file && !strstr(error->message, multimodal->file))
        error_prefix(error, "%s", multimodal->file);
    return status;
}

// STATUS_NOT_FOUND where nobody would expect images to work.
static Status find_tower(Multimodal *multimodal, const char *model, const EngineOptions *options,
                         const PlacementInput *input, Error *error) {
    TRY(find_file(multimodal, model, options->images.mmproj, input->config, error));
    TRY(vision_setup_read(model, multimodal->file, options->hf_overrides, input->config,
                          &multimodal->setup, error));
    if (multimodal->file && options->load_format != LOAD_DUMMY)
        TRY(tensors_open(multimodal->file, &multimodal->checkpoint.tensors, error));
    media_connector_set_size(&multimodal->connector, multimodal->setup.size);
    multimodal->towers[0] =
        create_tower(multimodal, input, multimodal->connector.settings.most_pixels);
    return name_file(
        multimodal,
        vision_weights_check(tower_checkpoint(multimodal, input), multimodal->towers[0], error),
        error);
}

static void go_without(Multimodal *multimodal, const char *cause) {
    drop_towers(multimodal);
    error_set(&multimodal->absence,
              "this model takes no images, as it has no vision tower (%s); send only text", cause);
}

// Clients are not told the server's paths.
static void give_up(Multimodal *multimodal, const char *cause, bool names_file) {
    error_set(&multimodal->warning, "%s", cause);
    go_without(multimodal, names_file ? "its file cannot be used, and the log says why" : cause);
}

bool multimodal_give_way(Multimodal *multimodal, const char *shortage) {
    if (!multimodal->towers[0] || !multimodal->is_optional)
        return false;
    error_set(&multimodal->warning, "with %s, %s", multimodal->file, shortage);
    go_without(multimodal, "there is too little memory for it");
    return true;
}

void multimodal_warn(const Multimodal *multimodal) {
    if (*multimodal->warning.message)
        log_warning("images will be refused, since the vision tower cannot be used: %s",
                    multimodal->warning.message);
}

Status multimodal_plan(Multimodal *multimodal, const char *model, const EngineOptions *options,
                       const PlacementInput *input, FloatType type, Error *error) {
    multimodal->type = type;
    if (!multimodal_is_wanted(multimodal, &options->images)) {
        go_without(multimodal, options->images.language_model_only
                                   ? "it was left out by --language-model-only"
                                   : "it was left out by --limit-mm-per-prompt");
        return STATUS_OK;
    }
    Error cause;
    const Status status = find_tower(multimodal, model, options, input, &cause);
    if (status == STATUS_OK)
        return STATUS_OK;
    if (options->images.mmproj)
        return FAIL(error, status, "--mmproj: %s", cause.message);
    if (status == STATUS_NOT_FOUND)
        go_without(multimodal, cause.message);
    else
        give_up(multimodal, cause.message, model_is_gguf(model));
    return STATUS_OK;
}

// For each replica: what neither the weights, the caches' flags nor one full request need.
static double spare_bytes(const EngineOptions *options, const PlacementInput *input,
                          const Placement *placement, size_t reserved) {
    const MemoryNeeds needs = capacity_needs(placement, input->memory_limit);
    double left = (double)needs.available - (double)(needs.weights + needs.activations);
    for (int team = 0; team < needs.team_count; team++)
        left = fmin(left, needs.teams[team].left * needs.team_count);
    const double pages = fmax((double)placement_kv_bytes(input, &placement->plan),
                              (double)needs.page * input->wanted_tokens / PAGE_TOKENS);
    const double slots = (double)needs.slot * MAX(options->max_num_seqs, 1);
    return (left - pages - slots - (double)reserved) / needs.replica_count -
           (double)options->prefix_cache_memory_bytes;
}

void multimodal_widen(Multimodal *multimodal, const EngineOptions *options,
                      const PlacementInput *input, Placement *placement, size_t reserved) {
    if (!multimodal->towers[0] || multimodal->connector.has_set_limit)
        return;
    const double room = SHARE_FOR_LARGE_IMAGES * spare_bytes(options, input, placement, reserved);
    int *most_pixels = &multimodal->connector.settings.most_pixels;
    for (int pixels = AMPLE_PIXELS; pixels > *most_pixels; pixels /= 2) {
        Tower *tower = create_tower(multimodal, input, pixels);
        const size_t more = tower_bytes(tower) - tower_bytes(multimodal->towers[0]);
        if ((double)more <= room) {
            placement_add_workspace(placement, more);
            tower_free(&multimodal->towers[0]);
            multimodal->towers[0] = tower;
            *most_pixels = pixels;
        } else {
            tower_free(&tower);
        }
    }
}

static Status load_towers(Multimodal *multimodal, const PlacementInput *input, Placement *placement,
                          Device *device, uint64_t *hash, Error *error) {
    for (int r = 0; r < placement->plan.replica_count; r++) {
        if (r > 0)
            multimodal->towers[r] =
                create_tower(multimodal, input, multimodal->connector.settings.most_pixels);
        TRY(tower_map(multimodal->towers[r], placement->replicas[r].pool, device, error));
        const Status status = vision_weights_load(tower_checkpoint(multimodal, input),
                                                  multimodal->towers[r], hash, error);
        TRY(name_file(multimodal, status, error));
    }
    return STATUS_OK;
}

Status multimodal_load(Multimodal *multimodal, const PlacementInput *input, Placement *placement,
                       Device *device, Error *error) {
    if (!multimodal->towers[0])
        return STATUS_OK;
    uint64_t weights = 0;
    const Status status = load_towers(multimodal, input, placement, device, &weights, error);
    checkpoint_close(&multimodal->checkpoint);
    if (status != STATUS_OK && multimodal->is_optional) {
        give_up(multimodal, error->message, true);
        multimodal_warn(multimodal);
        return STATUS_OK;
    }
    TRY(status);
    if (multimodal->file)
        log_info("the vision tower is from %s", multimodal->file);
    multimodal->connector.tower_hash =
        identity_of_tower(&multimodal->setup.tower, &input->config->attention, weights);
    const ImageSettings *settings = &multimodal->connector.settings;
    log_info("vision tower: %.2f GiB in %s; max_pixels is %d, and the limit on an image is %d",
             gibibytes(tower_bytes(multimodal->towers[0])), float_name(multimodal->type),
             settings->size.max_pixels, settings->most_pixels);
    return STATUS_OK;
}
