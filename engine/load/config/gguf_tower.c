// A vision tower's keys, as the members of vision_config and of preprocessor_config.json. The
// tower is an mmproj file, or lies inside one of Ollama's models.
#include <stdio.h>

#include "engine/base/sizes.h"
#include "engine/load/config/gguf_config.h"

#define PROJECTOR "qwen3vl_merger"

// Keys follow "clip.vision." or "ARCHITECTURE.vision.". Whatever has a member is checked by the
// reader of the JSON.
static const struct {
    const char *member, *key, *ollama_key;
} mappings[] = {
    {"depth", "block_count", NULL},
    {"hidden_size", "embedding_length", NULL},
    {"num_heads", "attention.head_count", NULL},
    {"patch_size", "patch_size", NULL},
    {"temporal_patch_size", "temporal_patch_size", NULL},
    {"spatial_merge_size", "spatial_merge_size", NULL},
    {"deepstack_visual_indexes", "deepstack_visual_indexes", NULL},
    {"image_mean", "image_mean", NULL},
    {"image_std", "image_std", NULL},
    {"min_pixels", "image_min_pixels", "shortest_edge"},
    {"max_pixels", "image_max_pixels", "longest_edge"},
};

// Ollama has no keys for these, so they are the rows of a tensor under either of its names.
static const struct {
    const char *member, *tensors[2];
} row_counts[] = {
    {"intermediate_size", {"v.blk.0.ffn_up.weight", "v.blk.0.mlp.linear_fc1.weight"}},
    {"num_position_embeddings", {"v.position_embd.weight", "v.pos_embed.weight"}},
    {"out_hidden_size", {"mm.2.weight", "v.merger.linear_fc2.weight"}},
};

static GgufValue get(const GgufKeys *keys, const char *key) {
    const Str architecture = gguf_architecture(keys);
    char name[128];
    snprintf(name, sizeof name, "%.*s.vision.%s", (int)MIN(architecture.size, 40),
             architecture.data, key);
    return gguf_get(keys, name);
}

bool gguf_has_tower(const GgufKeys *keys) {
    return get(keys, "block_count").data;
}

static Status check_design(const GgufKeys *keys, Error *error) {
    if (!gguf_has_tower(keys))
        return FAIL(error, STATUS_INVALID, "it holds no vision tower; use the model's mmproj file");
    if (!str_is(gguf_architecture(keys), "clip"))
        return STATUS_OK;
    const GgufValue own = gguf_get(keys, "clip.vision.projector_type"); // if there is audio too
    const Str type = gguf_string(own.data ? own : gguf_get(keys, "clip.projector_type"));
    if (!str_is(type, PROJECTOR))
        return FAIL(error, STATUS_UNSUPPORTED,
                    "its projector_type is \"%.*s\", and not " PROJECTOR
                    "; use the model's own mmproj file",
                    (int)MIN(type.size, 40), type.data);
    for (GgufValue layers = get(keys, "is_deepstack_layers"); layers.count > 0;)
        if (gguf_flag(gguf_take(&layers), true))
            return FAIL(error, STATUS_UNSUPPORTED,
                        "it has deepstack layers, as Qwen3-VL does; use the model's own mmproj "
                        "file");
    if (!gguf_flag(gguf_get(keys, "clip.use_gelu"), false))
        return FAIL(error, STATUS_UNSUPPORTED,
                    "its activation is not GELU; use the model's own mmproj file");
    return STATUS_OK;
}

// layer_norm_epsilon is passed over: the converter copies the text model's there, and transformers
// has a constant.
Status gguf_read_tower(const GgufModel *model, Json *config, Error *error) {
    TRY(check_design(&model->keys, error));
    for (size_t i = 0; i < COUNT_OF(mappings); i++) {
        GgufValue value = get(&model->keys, mappings[i].key);
        if (!value.data && mappings[i].ollama_key)
            value = get(&model->keys, mappings[i].ollama_key);
        gguf_add_to_json(config, mappings[i].member, value);
    }
    for (size_t i = 0; i < COUNT_OF(row_counts); i++) {
        const StoredTensor *tensor = gguf_find_tensor(&model->file, row_counts[i].tensors[0]);
        if (!tensor && !(tensor = gguf_find_tensor(&model->file, row_counts[i].tensors[1])))
            return FAIL(error, STATUS_INVALID, "it lacks the tensor %s; download it again",
                        row_counts[i].tensors[0]);
        json_add(config, row_counts[i].member, json_new_integer((int64_t)tensor->shape[0]));
    }
    return STATUS_OK;
}
