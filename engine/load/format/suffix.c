#include "engine/load/format/suffix.h"

#include <stdio.h>

#include "engine/base/sizes.h"
#include "engine/base/str.h"
#include "engine/load/format/expect.h"

static const char *const suffixes[SUFFIX_COUNT] = {
    "weight",
    "weight_packed",
    "qweight",
    "weight_scale",
    "weight_scale_inv",
    "weight_scale_2",
    "weight_global_scale",
    "weight_zero_point",
    "weight_g_idx",
    "scales",
    "qzeros",
    "g_idx",
};

static const char *const passed_over[] = {
    // Scales of activations and KV, which are found at run time,
    "input_scale", "input_global_scale", "input_zero_point", "activation_scale", "output_scale",
    "q_scale", "k_scale", "v_scale", "kv_scale", "prob_scale", "k_zero_point", "v_zero_point",
    // and what the config gives.
    "weight_shape", "inv_freq"};

// What follows "weight" in a suffix, or NULL if that is not how it starts.
static const char *shorten(const char *suffix) {
    return starts_with(suffix, "weight") ? suffix + strlen("weight") : NULL;
}

TensorName suffix_spell(const char *module, Suffix suffix, Spelling spelling) {
    const char *cut = spelling == SPELLING_SHORT ? shorten(suffixes[suffix]) : NULL;
    // GPTQ's g_idx keeps its dot, since "_g_idx" is short for weight_g_idx.
    const char *joint = spelling == SPELLING_MODULE || suffix == G_IDX ? "." : "_";
    TensorName name;
    snprintf(name.text, sizeof name.text, "%s%s%s", module, cut ? "" : joint,
             cut ? cut : suffixes[suffix]);
    return name;
}

static const StoredTensor *find(const Tensors *tensors, const char *module, Suffix suffix,
                                Spelling spelling) {
    const TensorName name = suffix_spell(module, suffix, spelling);
    return tensors_find(tensors, name.text);
}

Status suffix_find_all(const Tensors *tensors, const char *module, bool is_stack,
                       const StoredTensor *found[SUFFIX_COUNT], Error *error) {
    for (Suffix suffix = 0; suffix < SUFFIX_COUNT; suffix++) {
        found[suffix] = find(tensors, module, suffix, SPELLING_MODULE);
        for (Spelling other = SPELLING_JOINED; other < SPELLING_COUNT && is_stack; other++) {
            const StoredTensor *tensor = find(tensors, module, suffix, other);
            if (tensor && found[suffix] && tensor != found[suffix])
                return REFUSE(tensor, error, STATUS_INVALID,
                              "the tensor %s is also there as %s; download the checkpoint again, "
                              "from one revision",
                              tensor->name, found[suffix]->name);
            found[suffix] = tensor ? tensor : found[suffix];
        }
    }
    return STATUS_OK;
}

bool module_exists(const Tensors *tensors, const char *name) {
    for (Spelling spelling = 0; spelling < SPELLING_COUNT; spelling++)
        for (Suffix codes = 0; codes < FIRST_COMPANION; codes++)
            if (find(tensors, name, codes, spelling))
                return true;
    return false;
}

// What follows the name of a stack of experts, or NULL if `last` starts with none.
static const char *after_stack(const char *last) {
    static const char *const stacks[] = {"gate_up_proj", "gate_proj", "up_proj", "down_proj"};
    for (size_t i = 0; i < COUNT_OF(stacks); i++)
        if (starts_with(last, stacks[i]))
            return last + strlen(stacks[i]);
    return NULL;
}

// Whether `last` is one of the list, in any spelling.
static bool is_listed(const char *last, const char *const *list, size_t count) {
    const char *rest = after_stack(last);
    for (size_t i = 0; i < count; i++) {
        if (strcmp(last, list[i]) == 0)
            return true;
        const char *cut = shorten(list[i]);
        if (rest &&
            ((*rest == '_' && strcmp(rest + 1, list[i]) == 0) || (cut && strcmp(rest, cut) == 0)))
            return true;
    }
    return false;
}

bool suffix_is_of_a_format(const char *last) {
    return is_listed(last, suffixes, SUFFIX_COUNT);
}

bool suffix_is_passed_over(const char *last) {
    return is_listed(last, passed_over, COUNT_OF(passed_over));
}
