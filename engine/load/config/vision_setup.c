#include "engine/load/config/vision_setup.h"

#include <math.h>
#include <string.h>

#include "engine/load/config/config.h"
#include "engine/load/config/family.h"
#include "engine/load/config/fields.h"
#include "engine/load/config/gguf_config.h"

// The family's, for a checkpoint that was saved without them.
enum {
    DEFAULT_IMAGE_TOKEN = 248056,
    DEFAULT_MIN_PIXELS = 1 << 16,
    DEFAULT_MAX_PIXELS = 1 << 24,
    BICUBIC = 3, // as Pillow numbers its filters
};

static void refuse_variants(Fields *fields) {
    const char *activation = field_text(fields, "hidden_act", "gelu_pytorch_tanh");
    if (strcmp(activation, "gelu_pytorch_tanh") != 0)
        fields_fail(fields, STATUS_UNSUPPORTED, "the activation \"%.40s\" is not implemented",
                    activation);
    if (json_first(field(fields, "deepstack_visual_indexes")))
        fields_fail(fields, STATUS_UNSUPPORTED, "deepstack_visual_indexes is not implemented");
    if (field_count(fields, "in_channels", RGB, INT32_MAX) != RGB)
        fields_fail(fields, STATUS_UNSUPPORTED, "in_channels is not 3");
}

static void read_tower(Fields *fields, const ModelConfig *text, VisionConfig *tower) {
    refuse_variants(fields);
    tower->layer_count = field_count(fields, "depth", REQUIRED, MAX_LAYERS);
    tower->hidden_size = field_width(fields, "hidden_size", REQUIRED, 1 << 13);
    tower->inner_width = field_width(fields, "intermediate_size", REQUIRED, 1 << 15);
    tower->heads = field_count(fields, "num_heads", REQUIRED, 256);
    tower->out_size = field_width(fields, "out_hidden_size", REQUIRED, 1 << 15);
    tower->patch_side = field_count(fields, "patch_size", 16, 32);
    tower->frames = field_count(fields, "temporal_patch_size", 2, 8);
    tower->merge_side = field_count(fields, "spatial_merge_size", 2, 4);
    const int positions = field_count(fields, "num_position_embeddings", 2304, 1 << 16);
    tower->table_side = (int)sqrt(positions);

    if (tower->table_side * tower->table_side != positions)
        fields_fail(fields, STATUS_INVALID, "num_position_embeddings is not a square");
    if (tower->hidden_size % (4 * tower->heads) != 0 || vision_head_size(tower) > MAX_HEAD_SIZE)
        fields_fail(fields, STATUS_INVALID, "a head's size must be a multiple of 4, up to %d",
                    MAX_HEAD_SIZE);
    if (tower->patch_side % 4 != 0)
        fields_fail(fields, STATUS_UNSUPPORTED, "patch_size is not a multiple of 4");
    if (tower->out_size != text->hidden_size)
        fields_fail(fields, STATUS_INVALID, "out_hidden_size is not the text model's hidden_size");
}

// One number, or one for each channel.
static void read_channels(Fields *fields, const char *key, double least, float out[RGB]) {
    const Json *value = field(fields, key), *item = json_first(value);
    for (int c = 0; c < RGB; c++, item = json_next(item)) {
        double number = 0.5;
        if (value && !(json_to_double(json_count(value) == RGB ? item : value, &number) &&
                       number >= least && number <= 1e3))
            fields_fail(fields, STATUS_INVALID, "%s must be three numbers, from %g to 1000", key,
                        least);
        out[c] = (float)number;
    }
}

// The tower divides a pixel's bytes by 255, so another factor goes into the mean and deviation.
static void read_normalization(Fields *fields, VisionConfig *tower) {
    read_channels(fields, "image_mean", 0, tower->mean);
    read_channels(fields, "image_std", 1e-3, tower->deviation);
    const bool normalizes = field_flag(fields, "do_normalize", true);
    const double factor = field_flag(fields, "do_rescale", true)
                              ? field_number(fields, "rescale_factor", 1.0 / 255, 1e-6, 1e3)
                              : 1;
    for (int c = 0; c < RGB; c++) {
        tower->mean[c] = (float)((normalizes ? tower->mean[c] : 0) / (255 * factor));
        tower->deviation[c] = (float)((normalizes ? tower->deviation[c] : 1) / (255 * factor));
    }
}

static void refuse_other_steps(Fields *fields, const VisionConfig *tower) {
    const struct {
        const char *key;
        int value;
    } fixed[] = {
        {"resample", BICUBIC},
        {"patch_size", tower->patch_side},
        {"temporal_patch_size", tower->frames},
        {"merge_size", tower->merge_side},
    };
    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        if (field_number(fields, fixed[i].key, fixed[i].value, 0, INT32_MAX) != fixed[i].value)
            fields_fail(fields, STATUS_UNSUPPORTED, "%s is not %d", fixed[i].key, fixed[i].value);
    if (!field_flag(fields, "do_resize", true))
        fields_fail(fields, STATUS_UNSUPPORTED, "do_resize = false is not implemented");
}

static Status read_processor(const Json *processor, VisionSetup *setup, Error *error) {
    Fields fields = {.objects = {processor}, .error = error};
    read_normalization(&fields, &setup->tower);
    refuse_other_steps(&fields, &setup->tower);
    setup->size =
        (SizeRule){vision_token_side(&setup->tower), DEFAULT_MIN_PIXELS, DEFAULT_MAX_PIXELS};
    TRY(fields.status);
    return size_rule_read(processor, &setup->size, error);
}

// Models that transformers 5 has saved keep the image processor's settings inside another file.
static Status read_processor_files(const char *model, VisionSetup *setup, Error *error) {
    AUTO(json_free) Json *newer = NULL, *older = NULL;
    TRY(model_read_optional_json(model, "processor_config.json", &newer, error));
    const Json *nested = json_get(newer, "image_processor");
    if (nested)
        return error_within("processor_config.json", read_processor(nested, setup, error), error);
    TRY(model_read_optional_json(model, "preprocessor_config.json", &older, error));
    return error_within("preprocessor_config.json", read_processor(older, setup, error), error);
}

// `translated` has what a GGUF file says of its tower, or is NULL.
static Status read_root(const Json *root, const Json *translated, const ModelConfig *text,
                        VisionSetup *setup, Error *error) {
    Fields fields = {.objects = {json_get(root, "vision_config"), translated}, .error = error};
    if (!(fields.objects[0] || translated) || !text->family->has_vision)
        return FAIL(error, STATUS_NOT_FOUND, "config.json has no vision_config");
    read_tower(&fields, text, &setup->tower);
    fields.objects[0] = root;
    fields.objects[1] = translated ? json_get(root, "text_config") : NULL;
    setup->image_token = field_count(&fields, "image_token_id", DEFAULT_IMAGE_TOKEN, INT32_MAX);
    if (setup->image_token >= text->vocab_size)
        fields_fail(&fields, STATUS_INVALID, "image_token_id is out of the vocabulary");
    if (fields.status != STATUS_OK && !translated)
        error_prefix(error, "config.json's vision_config");
    return fields.status;
}

static Status read_gguf(const Json *root, const char *path, const ModelConfig *text,
                        VisionSetup *setup, Error *error) {
    AUTO(json_free) Json *translated = NULL;
    TRY(gguf_read_json(path, gguf_read_tower, &translated, error));
    Status status = read_root(root, translated, text, setup, error);
    if (status == STATUS_OK)
        status = read_processor(translated, setup, error);
    return status == STATUS_OK ? STATUS_OK
                               : FAIL(error, status, "%s: %s; use the model's own mmproj file",
                                      path, error->message);
}

Status vision_setup_read(const char *model, const char *tower_file, const Json *overrides,
                         const ModelConfig *text, VisionSetup *setup, Error *error) {
    AUTO(json_free) Json *root = NULL;
    TRY(config_read_json(model, overrides, &root, error));
    if (tower_file)
        return read_gguf(root, tower_file, text, setup, error);
    TRY(read_root(root, NULL, text, setup, error));
    return read_processor_files(model, setup, error);
}
