#include "engine/generate/sight.h"

#include <xxhash.h>

#include "engine/base/log.h"
#include "engine/generate/capacity.h"
#include "engine/load/model_files.h"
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

void sight_close(Sight *sight) {
    for (size_t r = 0; r < COUNT_OF(sight->towers); r++)
        tower_free(&sight->towers[r]);
    intake_close(&sight->intake);
}

static Tower *create_tower(const Sight *sight, const PlacementInput *input, int most_pixels) {
    const Precision *precision = &input->precision;
    const SizeRule largest = {sight->setup.size.step, most_pixels, most_pixels};
    return tower_create(
        &sight->setup.tower, input->kernels, sight->type, resize_most_squares(largest),
        precision->offload & OFFLOAD_VISION ? lane_describe(precision->exact) : (Lane){0});
}

// STATUS_NOT_FOUND where nobody would expect images to work.
static Status find_tower(Sight *sight, const char *model, const EngineOptions *options,
                         const PlacementInput *input, Error *error) {
    if (options->images.language_model_only)
        return FAIL(error, STATUS_NOT_FOUND, "it was left out by --language-model-only");
    if (sight->intake.most_images == 0)
        return FAIL(error, STATUS_NOT_FOUND, "it was left out by --limit-mm-per-prompt");
    if (model_is_gguf(model))
        return FAIL(error, STATUS_NOT_FOUND, "a GGUF file holds none, and mmproj is not read");
    TRY(vision_setup_read(model, options->hf_overrides, input->config, &sight->setup, error));
    intake_set_size(&sight->intake, sight->setup.size);
    sight->towers[0] = create_tower(sight, input, sight->intake.settings.most_pixels);
    return vision_weights_check(&input->checkpoint, sight->towers[0], error);
}

size_t sight_plan(Sight *sight, const char *model, const EngineOptions *options,
                  const PlacementInput *input, FloatType type) {
    sight->type = type;
    Error cause;
    const Status status = find_tower(sight, model, options, input, &cause);
    if (status == STATUS_OK)
        return tower_bytes(sight->towers[0]);
    tower_free(&sight->towers[0]);
    if (status != STATUS_NOT_FOUND)
        log_warning("images will be refused, since the vision tower cannot be used: %s",
                    cause.message);
    error_set(&sight->blindness,
              "this model takes no images, as it has no vision tower (%s); send only text",
              cause.message);
    return 0;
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

Status sight_load(Sight *sight, const PlacementInput *input, Placement *placement, Device *device,
                  Error *error) {
    if (!sight->towers[0])
        return STATUS_OK;
    uint64_t weights = 0;
    for (int r = 0; r < placement->plan.replica_count; r++) {
        if (r > 0)
            sight->towers[r] = create_tower(sight, input, sight->intake.settings.most_pixels);
        TRY(tower_map(sight->towers[r], placement->replicas[r].pool, device, error));
        TRY(vision_weights_load(&input->checkpoint, sight->towers[r], &weights, error));
    }
    sight->intake.tower_hash = identify(&sight->setup.tower, &input->config->attention, weights);
    const ImageSettings *settings = &sight->intake.settings;
    log_info("vision tower: %.2f GiB in %s; max_pixels is %d, and the limit on an image is %d",
             gibibytes(tower_bytes(sight->towers[0])), float_name(sight->type),
             settings->size.max_pixels, settings->most_pixels);
    return STATUS_OK;
}
