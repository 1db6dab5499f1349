// The tensors that a linear module may have in a safetensors checkpoint, and their names.
#pragma once

#include "engine/files/tensors.h"

typedef enum {
    WEIGHT,
    WEIGHT_PACKED,
    QWEIGHT,
    FIRST_COMPANION,
    WEIGHT_SCALE = FIRST_COMPANION,
    WEIGHT_SCALE_INV,
    WEIGHT_SCALE_2,
    WEIGHT_GLOBAL_SCALE,
    WEIGHT_ZERO_POINT,
    WEIGHT_G_IDX,
    SCALES,
    QZEROS,
    G_IDX,
    SUFFIX_COUNT,
} Suffix;

// A stack of experts is often a parameter and not a module, so no name can lie inside its own.
typedef enum {
    SPELLING_MODULE, // down_proj.weight, down_proj.weight_scale
    SPELLING_JOINED, // down_proj_weight_scale, by ModelOpt
    SPELLING_SHORT,  // down_proj, down_proj_packed, down_proj_scale
    SPELLING_COUNT,
} Spelling;

typedef struct {
    char text[320];
} TensorName;

TensorName suffix_spell(const char *module, Suffix suffix, Spelling spelling);

// Looks for each suffix. Only a stack has more than one spelling, and it must not use two at once.
Status suffix_find_all(const Tensors *tensors, const char *module, bool is_stack,
                       const StoredTensor *found[SUFFIX_COUNT], Error *error);

// Whether the checkpoint has weights under that name, in any format.
bool module_exists(const Tensors *tensors, const char *name);

// These take what follows the last dot of a tensor's name. The first says whether the tensor is
// of some format, and the second whether it leaves the weights as they are.
bool suffix_is_of_a_format(const char *last);
bool suffix_is_passed_over(const char *last);
