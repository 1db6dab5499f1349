#include "engine/load/checkpoint/checkpoint.h"

#include <stdio.h>
#include <xxhash.h>

#include "engine/base/log.h"
#include "engine/base/str.h"
#include "engine/files/tensor_file.h"
#include "engine/load/checkpoint/gguf_names.h"
#include "engine/load/config/family.h"
#include "engine/load/config/quantization_config.h"
#include "engine/load/format/module.h"
#include "engine/load/format/quantize.h"
#include "engine/load/format/single.h"
#include "engine/load/format/suffix.h"

// Makers put "model." and "language_model." in front of a name, some of them more than once.
static size_t root_length(const char *name) {
    const Str pieces[] = {STR("model."), STR("language_model.")};
    size_t length = 0;
    for (size_t i = 0; i < COUNT_OF(pieces);) {
        const bool matches = strncmp(name + length, pieces[i].data, pieces[i].size) == 0;
        length += matches ? pieces[i].size : 0;
        i = matches ? 0 : i + 1;
    }
    return length;
}

// Some writers add biases of zeros.
static bool is_known_suffix(const char *suffix) {
    return IS_AMONG(suffix, "A_log", "dt_bias", "bias") || suffix_is_passed_over(suffix) ||
           suffix_is_of_a_format(suffix);
}

// Here and below, `rest` is the name after its root.
static bool is_understood(const Checkpoint *checkpoint, const char *name, Str rest) {
    if (tensors_are_gguf(checkpoint->tensors))
        return gguf_is_understood(str_from(name));
    const bool is_layer = str_starts_with(rest, STR("layers."));
    if (!is_layer && !str_starts_with(rest, STR("lm_head.")) &&
        !str_starts_with(rest, STR("embed_tokens.")))
        return true;
    // A module inside a linear one is an adapter or a transform.
    const char *linear = is_layer ? strstr(name, "_proj") : rest.data, *suffix = strrchr(name, '.');
    const char *inside = linear ? strchr(linear, '.') : NULL;
    return (!inside || inside == suffix) && is_known_suffix(suffix + 1);
}

static Status check_bias(const StoredTensor *tensor, Error *error) {
    char bytes[4096];
    for (size_t at = 0, size; at < tensor->bytes && tensor_has_data(tensor); at += size) {
        size = MIN(sizeof bytes, tensor->bytes - at);
        TRY(tensor_read(tensor, at, size, bytes, error));
        if (bytes[0] != 0 || memcmp(bytes, bytes + 1, size - 1) != 0)
            return FAIL(error, STATUS_UNSUPPORTED,
                        "the tensor %.200s is a bias, which is not implemented; use a checkpoint "
                        "that was made without it",
                        tensor->name);
    }
    return STATUS_OK;
}

static Status check_tensor(const Checkpoint *checkpoint, const StoredTensor *tensor, Str rest,
                           Error *error) {
    if (!is_understood(checkpoint, tensor->name, rest))
        return REFUSE(tensor, error, STATUS_UNSUPPORTED,
                      "the tensor %.200s belongs to no format that is supported; use a checkpoint "
                      "that was made without it",
                      tensor->name);
    // MLX has also added 1 to the norms, which nothing else would show.
    if (str_ends_with(rest, STR(".conv1d.weight")) && tensor->rank == 3 && tensor->shape[1] > 1 &&
        tensor->shape[2] == 1)
        return FAIL(error, STATUS_UNSUPPORTED,
                    "the tensor %.200s is laid out as MLX does it; use the checkpoint that this "
                    "one was converted from",
                    tensor->name);
    const bool is_text = str_starts_with(rest, STR("layers.")) ||
                         str_starts_with(rest, STR("lm_head.")) || str_is(rest, "norm.bias");
    return is_text && str_ends_with(rest, STR(".bias")) ? check_bias(tensor, error) : STATUS_OK;
}

static Status scan_tensors(Checkpoint *checkpoint, Error *error) {
    strcpy(checkpoint->root, "model.");
    for (size_t i = 0; i < tensors_count(checkpoint->tensors); i++) {
        const StoredTensor *tensor = tensors_at(checkpoint->tensors, i);
        const size_t length = root_length(tensor->name);
        const Str rest = str_from(tensor->name + length);
        TRY(check_tensor(checkpoint, tensor, rest, error));
        char *root = str_is(rest, "layers.0.input_layernorm.weight") ? checkpoint->root
                     : str_starts_with(rest, STR("lm_head."))        ? checkpoint->head_root
                     : str_is(rest, "mtp.norm.weight")               ? checkpoint->mtp_root
                                                                     : NULL;
        if (root)
            snprintf(root, sizeof checkpoint->root, "%.*s", (int)length, tensor->name);
    }
    return STATUS_OK;
}

Status checkpoint_open(const char *model, const Json *overrides, Checkpoint *checkpoint,
                       Error *error) {
    *checkpoint = (Checkpoint){0};
    TRY(scheme_read(model, overrides, &checkpoint->scheme, error));
    TRY(tensors_open(model, &checkpoint->tensors, error));
    const Status status = scan_tensors(checkpoint, error);
    if (status != STATUS_OK)
        checkpoint_close(checkpoint);
    return status;
}

void checkpoint_close(Checkpoint *checkpoint) {
    tensors_close(&checkpoint->tensors);
    tensors_close(&checkpoint->mtp);
    *checkpoint = (Checkpoint){0};
}

Status checkpoint_add_mtp(Checkpoint *checkpoint, const char *path, Error *error) {
    TRY(tensors_open(path, &checkpoint->mtp, error));
    const Status status = scan_tensors(&(Checkpoint){.tensors = checkpoint->mtp}, error);
    return error_within(path, status, error);
}

static const Tensors *holder(const Checkpoint *checkpoint, const ModelConfig *config,
                             WeightName name) {
    return checkpoint->mtp && weight_is_mtp(config, name) ? checkpoint->mtp : checkpoint->tensors;
}

static bool is_gguf(const Checkpoint *checkpoint) {
    return checkpoint->tensors && tensors_are_gguf(checkpoint->tensors);
}

typedef struct {
    char text[224];
} FullName;

static FullName usual_name(const Checkpoint *checkpoint, const ModelConfig *config,
                           WeightName name) {
    const char *root = strcmp(name.text, "lm_head") == 0 ? checkpoint->head_root : checkpoint->root;
    FullName full;
    if (is_gguf(checkpoint))
        gguf_tensor_name(holder(checkpoint, config, name), config, name, full.text,
                         sizeof full.text);
    else if (name.layer == NO_LAYER)
        snprintf(full.text, sizeof full.text, "%s%s", root, name.text);
    else if (weight_is_mtp(config, name))
        snprintf(full.text, sizeof full.text, "%smtp.%s%s", checkpoint->mtp_root,
                 name.layer == MTP_HEAD ? "" : "layers.0.", name.text);
    else
        snprintf(full.text, sizeof full.text, "%slayers.%d.%s", root, name.layer, name.text);
    return full;
}

static bool exists(const Checkpoint *checkpoint, const char *name) {
    return checkpoint->tensors &&
           (tensors_find(checkpoint->tensors, name) || module_exists(checkpoint->tensors, name));
}

// If the checkpoint has none of the family's names for it, this gives the first.
static FullName full_name(const Checkpoint *checkpoint, const ModelConfig *config,
                          WeightName name) {
    FullName first = {{0}};
    const Rename *rename = name.layer >= 0 && !is_gguf(checkpoint) ? config->family->renames : NULL;
    for (; rename && rename->name; rename++) {
        const size_t length = strlen(rename->name);
        if (strncmp(name.text, rename->name, length) != 0 ||
            (name.text[length] != '\0' && name.text[length] != '.'))
            continue;
        char text[96];
        snprintf(text, sizeof text, "%s%s", rename->stored, name.text + length);
        const FullName full = usual_name(checkpoint, config, (WeightName){name.layer, text});
        if (exists(checkpoint, full.text))
            return full;
        if (!*first.text)
            first = full;
    }
    return *first.text ? first : usual_name(checkpoint, config, name);
}

bool checkpoint_has(const Checkpoint *checkpoint, const ModelConfig *config, WeightName name) {
    const FullName full = full_name(checkpoint, config, name);
    if (is_gguf(checkpoint))
        return tensors_find(holder(checkpoint, config, name), full.text);
    return exists(checkpoint, full.text);
}

// A model may be several files, so an error says which. The tensor's own does that.
static Status find_in_gguf(const Tensors *tensors, const char *name, Shape shape,
                           StoredMatrix *matrix, Error *error) {
    const StoredTensor *tensor = tensors_find(tensors, name);
    if (tensor)
        return stored_from_tensor(tensor, shape, matrix, error);
    const Status status = refuse_missing(name, "", error);
    if (tensors_count(tensors) > 0)
        error_prefix(error, "%s", tensors_at(tensors, 0)->file->path);
    return status;
}

// A family may give a stack of experts the name of a module's weight.
static const char *cut_weight_suffix(FullName *name) {
    if (ends_with(name->text, ".weight"))
        *strrchr(name->text, '.') = '\0';
    return name->text;
}

Status checkpoint_find(const Checkpoint *checkpoint, const ModelConfig *config, WeightName name,
                       bool is_module, Shape shape, Weights *weights, Error *error) {
    FullName full = full_name(checkpoint, config, name);
    const int columns = (int)shape.sizes[shape.rank - 1];
    *weights = (Weights){.matrix.id = XXH3_64bits(full.text, strlen(full.text))};
    if (!checkpoint->tensors) {
        stored_random(&weights->matrix, columns);
        return STATUS_OK;
    }
    if (is_gguf(checkpoint)) {
        const Tensors *tensors = holder(checkpoint, config, name);
        gguf_describe(tensors, config, name, weights);
        return find_in_gguf(tensors, full.text, shape, &weights->matrix, error);
    }
    if (is_module)
        return stored_from_module(checkpoint->tensors, &checkpoint->scheme,
                                  cut_weight_suffix(&full), shape, &weights->matrix, error);
    const StoredTensor *tensor = tensors_find(checkpoint->tensors, full.text);
    return tensor ? stored_from_tensor(tensor, shape, &weights->matrix, error)
                  : refuse_missing(full.text, "", error);
}

static Status compare(const StoredTensor *a, const StoredTensor *b, bool *are_equal, Error *error) {
    char bytes[2][1 << 15];
    *are_equal = dtype_is(a, b->dtype) && a->bytes == b->bytes;
    for (size_t at = 0, size; at < a->bytes && *are_equal; at += size) {
        size = MIN(sizeof *bytes, a->bytes - at);
        TRY(tensor_read(a, at, size, bytes[0], error));
        TRY(tensor_read(b, at, size, bytes[1], error));
        *are_equal = memcmp(bytes[0], bytes[1], size) == 0;
    }
    return STATUS_OK;
}

static const StoredTensor *find_floats(const Checkpoint *checkpoint, const char *root,
                                       const char *module) {
    FullName name;
    snprintf(name.text, sizeof name.text, "%s%s.weight", root, module);
    const StoredTensor *tensor = tensors_find(checkpoint->tensors, name.text);
    return tensor && dtype_is_float(tensor, &(FloatType){0}) ? tensor : NULL;
}

Status checkpoint_check_tie(const Checkpoint *checkpoint, ModelConfig *config, Error *error) {
    if (!config->tied_head || !checkpoint->tensors)
        return STATUS_OK;
    const StoredTensor *head = find_floats(checkpoint, checkpoint->head_root, "lm_head");
    const StoredTensor *embedding = find_floats(checkpoint, checkpoint->root, "embed_tokens");
    if (head && embedding && tensor_has_data(head) && tensor_has_data(embedding))
        TRY(compare(head, embedding, &config->tied_head, error));
    if (!config->tied_head)
        log_info("the head is not tied, despite tie_word_embeddings: the checkpoint has its own");
    return STATUS_OK;
}
