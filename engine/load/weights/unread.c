#include "engine/load/weights/unread.h"

#include <limits.h>
#include <stdlib.h>

#include "engine/base/str.h"
#include "engine/load/checkpoint/gguf_names.h"
#include "engine/load/format/suffix.h"

UsedTensors used_tensors_create(const Checkpoint *checkpoint) {
    const Tensors *tensors = checkpoint->tensors;
    return (UsedTensors){tensors, tensors ? mem_alloc(tensors_count(tensors), sizeof(bool)) : NULL};
}

void used_tensors_free(UsedTensors *used) {
    free(used->is_read);
    *used = (UsedTensors){0};
}

// An mtp-*.gguf has tensors of its own.
static bool is_counted(const UsedTensors *used, const StoredTensor *tensor) {
    return used->tensors && tensor->index < tensors_count(used->tensors) &&
           tensors_at(used->tensors, tensor->index)->file == tensor->file;
}

void used_tensors_add(UsedTensors *used, const StoredMatrix *matrix) {
    for (const Plane *plane = matrix->planes; plane < matrix->planes + PLANE_COUNT; plane++)
        if (plane->tensor && is_counted(used, plane->tensor))
            used->is_read[plane->tensor->index] = true;
}

// Some tensors of a checkpoint, whose layers are named ROOT + LIST + a number.
typedef struct {
    const char *root, *list;
    int layer_count;  // any further ones are the MTP head's, or the config has cut them off
    bool only_layers; // what lies beside them may be another model's, such as a reward head
} Scope;

static bool must_be_read(const char *name, Scope scope) {
    const char *dot = strrchr(name, '.'), *suffix = dot ? dot + 1 : name;
    if (!starts_with(name, scope.root) || suffix_is_passed_over(suffix))
        return false;
    const char *rest = name + strlen(scope.root);
    // Ollama's models hold more than the text model.
    if (!*scope.root && (gguf_is_of_tower(str_from(name)) || starts_with(name, "mtp.")))
        return false;
    if (!starts_with(rest, scope.list))
        return !scope.only_layers;
    // checkpoint_open has seen that these biases are zero. Experts may be there in two forms.
    if (scope.only_layers && (strcmp(suffix, "bias") == 0 || strstr(rest, ".experts.")))
        return false;
    return strtol(rest + strlen(scope.list), NULL, 10) < scope.layer_count;
}

static Status check(const UsedTensors *used, Scope scope, Error *error) {
    for (size_t i = 0; used->tensors && i < tensors_count(used->tensors); i++) {
        const char *name = tensors_at(used->tensors, i)->name;
        if (!used->is_read[i] && must_be_read(name, scope))
            return FAIL(error, STATUS_UNSUPPORTED,
                        "the tensor %.200s has no place in the model that the config describes; "
                        "use a checkpoint that was made without it",
                        name);
    }
    return STATUS_OK;
}

Status unread_check_text(const Sources *sources, const Checkpoint *checkpoint,
                         const ModelConfig *config, Error *error) {
    if (!checkpoint->tensors)
        return STATUS_OK;
    AUTO(used_tensors_free) UsedTensors used = used_tensors_create(checkpoint);
    for (size_t i = 0; i < sources->matrix_count; i++)
        for (int piece = 0; piece < MAX_PIECES && sources->matrices[i].pieces[piece].weights;
             piece++)
            used_tensors_add(&used, &sources->matrices[i].pieces[piece].weights->matrix);
    for (size_t i = 0; i < sources->vector_count; i++)
        used_tensors_add(&used, &sources->vectors[i].weights->matrix);
    const Scope scope = tensors_are_gguf(checkpoint->tensors)
                            ? (Scope){"", "blk.", config->layer_count, false}
                            : (Scope){checkpoint->root, "layers.", config->layer_count, true};
    return check(&used, scope, error);
}

Status unread_check_tower(const UsedTensors *used, const char *root, int layer_count,
                          Error *error) {
    if (used->tensors && tensors_are_gguf(used->tensors)) {
        TRY(check(used, (Scope){"mm.", "blk.", 0, false}, error));
        return check(used, (Scope){"v.", "blk.", INT_MAX, false}, error);
    }
    return check(used, (Scope){root, "blocks.", layer_count, false}, error);
}
