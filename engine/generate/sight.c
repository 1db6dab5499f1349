#include "engine/generate/sight.h"

#include <xxhash.h>

#include "engine/base/file.h"
#include "engine/base/log.h"
#include "engine/generate/capacity.h"
#include "engine/generate/options.h"
#include "engine/load/family.h"
#include "engine/load/model_files.h"
#include "engine/load/sidecars.h"
#include "engine/load/vision_weights.h"

#define DEFAULT_CACHE_GIB 0.5
#define SHARE_FOR_LARGE_IMAGES 0.125 // of the memory that is spare

enum {
    AMPLE_PIXELS = 1 << 24 // Qwen's own limit
};

Status sight_open(Sight *sight, const ImageOptions *options, Error *error) {
    TRY(intake_open(&sight->intake, options, error));
    const char *text = options->mm_processor_cache_gb;
    char *end = NULL;
    const double gib = text ? strtod(text, &end) : DEFAULT_CACHE_GIB;
    if ((text && (end == text || *end)) || !(gib >= 0 && gib <= 1 << 20))
        return FAIL(error, STATUS_INVALID,
                    "--mm-processor-cache-gb '%.40s' is no size; give GiB, such as 0.5", text);
    sight->cache_bytes = (size_t)(gib * 0x1p30);
    return STATUS_OK;
}

bool sight_is_wanted(const Sight *sight, const ImageOptions *options) {
    return !options->language_model_only && sight->intake.most_images > 0;
}

static void drop_towers(Sight *sight) {
    for (size_t r = 0; r < COUNT_OF(sight->towers); r++)
        tower_free(&sight->towers[r]);
    checkpoint_close(&sight->checkpoint);
}

void sight_close(Sight *sight) {
    drop_towers(sight);
    free(sight->file);
    intake_close(&sight->intake);
}

static Tower *create_tower(const Sight *sight, const PlacementInput *input, int most_pixels) {
    const Precision *precision = &input->precision;
    const SizeRule largest = {sight->setup.size.step, most_pixels, most_pixels};
    return tower_create(
        &sight->setup.tower, input->kernels, sight->type, resize_most_squares(largest),
        precision->offload & OFFLOAD_VISION ? lane_describe(precision->exact) : (Lane){0});
}

static const Checkpoint *tower_checkpoint(const Sight *sight, const PlacementInput *input) {
    return sight->file ? &sight->checkpoint : &input->checkpoint;
}

static Status find_file(Sight *sight, const char *model, const char *named,
                        const ModelConfig *config, Error *error) {
    if (named && !(model_is_gguf(model) && config->family->has_vision))
        return FAIL(error, STATUS_INVALID,
                    "%s is not a GGUF file of a family that takes images; leave the flag out",
                    model);
    if (named && !file_exists(named))
        return FAIL(error, STATUS_NOT_FOUND, "there is no file %s; check its path", named);
    if (named)
        sight->file = mem_format("%s", named);
    if (named || !model_is_gguf(model))
        return STATUS_OK;
    if (!config->family->has_vision)
        return FAIL(error, STATUS_NOT_FOUND, "its family has none");
    TRY(sidecars_find_tower(model, config, &sight->file, error));
    sight->is_optional = strcmp(sight->file, model) != 0;
    return STATUS_OK;
}

static Status name_file(const Sight *sight, Status status, Error *error) {
    if (status != STATUS_OK && sight->file && !strstr(error->message, sight->file))
        error_prefix(error, "%s", sight->file);
    return status;
}

// STATUS_NOT_FOUND where nobody would expect images to work.
static Status find_tower(Sight *sight, const char *model, const EngineOptions *options,
                         const PlacementInput *input, Error *error) {
    TRY(find_file(sight, model, options->images.mmproj, input->config, error));
    TRY(vision_setup_read(model, sight->file, options->hf_overrides, input->config, &sight->setup,
                          error));
    if (sight->file && !option_is(options->load_format, "dummy"))
        TRY(tensors_open(sight->file, &sight->checkpoint.tensors, error));
    intake_set_size(&sight->intake, sight->setup.size);
    sight->towers[0] = create_tower(sight, input, sight->intake.settings.most_pixels);
    return name_file(sight,
                     vision_weights_check(tower_checkpoint(sight, input), sight->towers[0], error),
                     error);
}

static void go_without(Sight *sight, const char *cause) {
    drop_towers(sight);
    error_set(&sight->blindness,
              "this model takes no images, as it has no vision tower (%s); send only text", cause);
}

// Clients are not told the server's paths.
static void give_up(Sight *sight, const char *cause, bool names_file) {
    error_set(&sight->warning, "%s", cause);
    go_without(sight, names_file ? "its file cannot be used, and the log says why" : cause);
}

bool sight_give_way(Sight *sight, const char *shortage) {
    if (!sight->towers[0] || !sight->is_optional)
        return false;
    error_set(&sight->warning, "with %s, %s", sight->file, shortage);
    go_without(sight, "there is too little memory for it");
    return true;
}

void sight_warn(const Sight *sight) {
    if (*sight->warning.message)
        log_warning("images will be refused, since the vision tower cannot be used: %s",
                    sight->warning.message);
}

Status sight_plan(Sight *sight, const char *model, const EngineOptions *options,
                  const PlacementInput *input, FloatType type, Error *error) {
    sight->type = type;
    if (!sight_is_wanted(sight, &options->images)) {
        go_without(sight, options->images.language_model_only
                              ? "it was left out by --language-model-only"
                              : "it was left out by --limit-mm-per-prompt");
        return STATUS_OK;
    }
    Error cause;
    const Status status = find_tower(sight, model, options, input, &cause);
    if (status == STATUS_OK)
        return STATUS_OK;
    if (options->images.mmproj)
        return FAIL(error, status, "--mmproj: %s", cause.message);
    if (status == STATUS_NOT_FOUND)
        go_without(sight, cause.message);
    else
        give_up(sight, cause.message, model_is_gguf(model));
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

void sight_widen(Sight *sight, const EngineOptions *options, const PlacementInput *input,
                 Placement *placement, size_t reserved) {
    if (!sight->towers[0] || sight->intake.has_set_limit)
        return;
    const double room = SHARE_FOR_LARGE_IMAGES * spare_bytes(options, input, placement, reserved);
    int *most_pixels = &sight->intake.settings.most_pixels;
    for (int pixels = AMPLE_PIXELS; pixels > *most_pixels; pixels /= 2) {
        Tower *tower = create_tower(sight, input, pixels);
        const size_t more = tower_bytes(tower) - tower_bytes(sight->towers[0]);
        if ((double)more <= room) {
            placement_add_workspace(placement, more);
            tower_free(&sight->towers[0]);
            sight->towers[0] = tower;
            *most_pixels = pixels;
        } else {
            tower_free(&tower);
        }
    }
}

// Prefixes with images are kept on disk under this, so it must not change between releases.
static uint64_t identify(const VisionConfig *tower, const AttentionConfig *text, uint64_t weights) {
    const int counts[] = {tower->heads, text->rope_sections[1], text->rope_sections[2]};
    uint64_t hash = XXH3_64bits_withSeed(counts, sizeof counts, weights);
    hash = XXH3_64bits_withSeed(tower->mean, sizeof tower->mean, hash);
    return XXH3_64bits_withSeed(tower->deviation, sizeof tower->deviation, hash);
}

static Status load_towers(Sight *sight, const PlacementInput *input, Placement *placement,
                          Device *device, uint64_t *hash, Error *error) {
    for (int r = 0; r < placement->plan.replica_count; r++) {
        if (r > 0)
            sight->towers[r] = create_tower(sight, input, sight->intake.settings.most_pixels);
        TRY(tower_map(sight->towers[r], placement->replicas[r].pool, device, error));
        const Status status =
            vision_weights_load(tower_checkpoint(sight, input), sight->towers[r], hash, error);
        TRY(name_file(sight, status, error));
    }
    return STATUS_OK;
}

Status sight_load(Sight *sight, const PlacementInput *input, Placement *placement, Device *device,
                  Error *error) {
    if (!sight->towers[0])
        return STATUS_OK;
    uint64_t weights = 0;
    const Status status = load_towers(sight, input, placement, device, &weights, error);
    checkpoint_close(&sight->checkpoint);
    if (status != STATUS_OK && sight->is_optional) {
        give_up(sight, error->message, true);
        sight_warn(sight);
        return STATUS_OK;
    }
    TRY(status);
    if (sight->file)
        log_info("the vision tower is from %s", sight->file);
    sight->intake.tower_hash = identify(&sight->setup.tower, &input->config->attention, weights);
    const ImageSettings *settings = &sight->intake.settings;
    log_info("vision tower: %.2f GiB in %s; max_pixels is %d, and the limit on an image is %d",
             gibibytes(tower_bytes(sight->towers[0])), float_name(sight->type),
             settings->size.max_pixels, settings->most_pixels);
    return STATUS_OK;
}
