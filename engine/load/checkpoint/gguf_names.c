#include "engine/load/checkpoint/gguf_names.h"

#include <stdio.h>

#include "engine/load/config/family.h"

// Where a family tiles its value heads, head r of key head g moves from g * ratio + r to
// r * key_heads + g. Where it pairs rotary rows, those that are half a head apart become
// neighbours.
typedef enum {
    SAME_ORDER,
    HEAD_ROWS,  // one row for each value head
    VALUE_ROWS, // value_size rows for each
    QKV_ROWS,   // the same, after those of q and k
    VALUE_COLUMNS,
    ROTARY_ROWS,
} Permutation;

typedef struct {
    const char *name, *stored;
    Permutation order;
} Entry;

static const Entry entries[] = {
    {"mlp.experts.gate_up_proj", "ffn_gate_up_exps.weight", SAME_ORDER},
    {"mlp.experts.gate_proj", "ffn_gate_exps.weight", SAME_ORDER},
    {"mlp.experts.up_proj", "ffn_up_exps.weight", SAME_ORDER},
    {"mlp.experts.down_proj", "ffn_down_exps.weight", SAME_ORDER},
    {"mlp.gate", "ffn_gate_inp.weight", SAME_ORDER},
    {"mlp.shared_expert_gate", "ffn_gate_inp_shexp.weight", SAME_ORDER},
    {"mlp.shared_expert.gate_proj", "ffn_gate_shexp.weight", SAME_ORDER},
    {"mlp.shared_expert.up_proj", "ffn_up_shexp.weight", SAME_ORDER},
    {"mlp.shared_expert.down_proj", "ffn_down_shexp.weight", SAME_ORDER},
    {"mlp.gate_proj", "ffn_gate.weight", SAME_ORDER},
    {"mlp.up_proj", "ffn_up.weight", SAME_ORDER},
    {"mlp.down_proj", "ffn_down.weight", SAME_ORDER},

    {"self_attn.q_proj", "attn_q.weight", ROTARY_ROWS},
    {"self_attn.k_proj", "attn_k.weight", ROTARY_ROWS},
    {"self_attn.v_proj", "attn_v.weight", SAME_ORDER},
    {"self_attn.o_proj", "attn_output.weight", SAME_ORDER},
    {"self_attn.q_norm.weight", "attn_q_norm.weight", SAME_ORDER},
    {"self_attn.k_norm.weight", "attn_k_norm.weight", SAME_ORDER},

    {"linear_attn.in_proj_qkv", "attn_qkv.weight", QKV_ROWS},
    {"linear_attn.in_proj_z", "attn_gate.weight", VALUE_ROWS},
    {"linear_attn.in_proj_a", "ssm_alpha.weight", HEAD_ROWS},
    {"linear_attn.in_proj_b", "ssm_beta.weight", HEAD_ROWS},
    {"linear_attn.in_proj_qkv_z", "attn_qkv_gate.weight", QKV_ROWS}, // one after the other
    {"linear_attn.in_proj_b_a", "ssm_beta_alpha.weight", HEAD_ROWS},
    {"linear_attn.in_proj_qkvz", "ssm_in.weight", SAME_ORDER},
    {"linear_attn.in_proj_ba", "ssm_ba.weight", SAME_ORDER},
    {"linear_attn.out_proj", "ssm_out.weight", VALUE_COLUMNS},
    {"linear_attn.conv1d.weight", "ssm_conv1d.weight", QKV_ROWS},
    {"linear_attn.A_log", "ssm_a", HEAD_ROWS},
    {"linear_attn.dt_bias", "ssm_dt.bias", HEAD_ROWS},
    {"linear_attn.norm.weight", "ssm_norm.weight", SAME_ORDER},

    {"input_layernorm.weight", "attn_norm.weight", SAME_ORDER},
    {"post_attention_layernorm.weight", "ffn_norm.weight", SAME_ORDER},
    {"norm.weight", "output_norm.weight", SAME_ORDER},
    {"embed_tokens", "token_embd.weight", SAME_ORDER},
    {"lm_head", "output.weight", SAME_ORDER},

    {"fc", "nextn.eh_proj.weight", SAME_ORDER},
    {"pre_fc_norm_embedding.weight", "nextn.enorm.weight", SAME_ORDER},
    {"pre_fc_norm_hidden.weight", "nextn.hnorm.weight", SAME_ORDER},
    {NULL, NULL, SAME_ORDER},
};

static const Entry *find_entry(const char *name) {
    const Entry *entry = entries;
    while (entry->name && strcmp(entry->name, name) != 0)
        entry++;
    return entry;
}

// What follows "blk.N.". NULL if GGUF has no such tensor.
static const char *stored_name(const ModelConfig *config, WeightName name) {
    for (const Rename *own = config->family->gguf.renames; own && own->name; own++)
        if (strcmp(name.text, own->name) == 0)
            return own->stored;
    if (name.layer == MTP_HEAD && strcmp(name.text, "norm.weight") == 0)
        return "nextn.shared_head_norm.weight";
    return find_entry(name.text)->stored;
}

// Ollama's files keep the MTP head under "mtp.". Its layer is renamed and converted as any other
// is, but for experts that were not stacked. The head's own tensors are as transformers has them.
static bool is_under_mtp(const Tensors *tensors, const ModelConfig *config, WeightName name) {
    return weight_is_mtp(config, name) && tensors_find(tensors, "mtp.fc.weight");
}

void gguf_tensor_name(const Tensors *tensors, const ModelConfig *config, WeightName name, char *out,
                      size_t size) {
    const char *stored = stored_name(config, name);
    const char *suffix = ends_with(name.text, ".weight") ? "" : ".weight";
    char scope[24] = "";
    if (is_under_mtp(tensors, config, name)) {
        snprintf(scope, sizeof scope, "mtp.%s", name.layer == MTP_HEAD ? "" : "layers.0.");
        stored = name.layer == MTP_HEAD ? NULL : stored;
    } else if (name.layer != NO_LAYER) {
        snprintf(scope, sizeof scope, "blk.%d.",
                 name.layer == MTP_HEAD ? config->layer_count : name.layer);
    }
    if (stored && strcmp(stored, "ssm_dt.bias") == 0) {
        snprintf(out, size, "%sssm_dt", scope); // Ollama's name
        if (tensors_find(tensors, out))
            return;
    }
    snprintf(out, size, "%s%s%s", scope, stored ? stored : name.text, stored ? "" : suffix);
}

bool gguf_is_understood(Str name) {
    return str_ends_with(name, STR(".weight")) || str_ends_with(name, STR(".ssm_a")) ||
           str_ends_with(name, STR(".ssm_dt.bias")) || str_ends_with(name, STR(".ssm_dt")) ||
           gguf_is_of_tower(name);
}

bool gguf_is_of_tower(Str name) {
    return str_starts_with(name, STR("v.")) || str_starts_with(name, STR("mm."));
}

void gguf_describe(const Tensors *tensors, const ModelConfig *config, WeightName name,
                   Weights *weights) {
    const DeltaConfig *delta = &config->delta;
    const Permutation order = find_entry(name.text)->order;
    weights->is_converted = !(name.layer == MTP_HEAD && is_under_mtp(tensors, config, name));
    if (order == ROTARY_ROWS && config->family->gguf.pairs_rotary_rows)
        weights->row_order = (Shuffle){0, 1, 2, config->attention.head_size / 2};
    if (order == ROTARY_ROWS || order == SAME_ORDER || !config->family->gguf.tiles_value_heads)
        return;
    *(order == VALUE_COLUMNS ? &weights->column_order : &weights->row_order) = (Shuffle){
        .first = order == QKV_ROWS ? 2 * delta->key_heads * delta->key_size : 0,
        .unit = order == HEAD_ROWS ? 1 : delta->value_size,
        .major = delta->key_heads,
        .minor = delta->value_heads / delta->key_heads,
    };
}
