#include "bench/kernels/shapes.h"

#include <stdlib.h>

#include "engine/base/random.h"
#include "engine/files/hub/hub.h"
#include "engine/load/config/config.h"
#include "engine/load/format/blocks.h"
#include "engine/model/workspace.h"

Status geometry_read(const EngineOptions *options, ModelConfig *config, Error *error) {
    *config = (ModelConfig){
        .hidden_size = 2048,
        .attention = {.query_heads = 16, .kv_heads = 2, .head_size = 256, .gated = true},
        .delta = {.key_heads = 16, .value_heads = 32, .key_size = 128, .value_size = 128},
        .ffn = {.dense_width = 512, .experts = 256, .expert_width = 512},
    };
    if (!options->model)
        return STATUS_OK;
    AUTO(hub_close) HubModel *files = NULL;
    TRY(hub_open(options->model, options->revision, &files, error));
    return config_read(hub_path(files), options->hf_overrides, config, &(GenerationConfig){0},
                       error);
}

MatrixPiece piece_of(const ModelConfig *config, MatrixKind kind) {
    const AttentionConfig *attention = &config->attention;
    const DeltaConfig *delta = &config->delta;
    const bool is_delta = delta->value_heads > 0, is_moe = config->ffn.experts > 0;
    const int hidden = config->hidden_size;
    const int inner = is_moe ? config->ffn.expert_width : config->ffn.dense_width;
    const int projected = is_delta ? delta_qkv_width(delta) : (int)attention_columns(attention).k;
    const int mixed = is_delta ? delta->value_heads * delta->value_size
                               : attention->query_heads * attention->head_size;
    const MatrixPiece pieces[MATRIX_KINDS] = {
        {"mixer input", projected, hidden, EPILOGUE_STORE},
        {"mixer output", hidden, mixed, EPILOGUE_ADD},
        {is_moe ? "expert gate and up" : "gate and up", 2 * inner, hidden, EPILOGUE_SWIGLU},
        {is_moe ? "expert down" : "down", hidden, inner, EPILOGUE_STORE},
    };
    MatrixPiece piece = pieces[kind];
    piece.outputs = MIN(ROUND_UP(piece.outputs, PANEL_ROWS), MAX_PIECE_OUTPUTS);
    return piece;
}

Status format_layout(const char *name, Layout *layout, Error *error) {
    const BlockType *blocks = block_type_find(name);
    if (blocks)
        *layout = blocks->layout;
    else if (strcmp(name, "BF16") == 0)
        *layout = float_layout(FLOAT_BF16);
    else if (strcmp(name, "F16") == 0)
        *layout = float_layout(FLOAT_F16);
    else if (strcmp(name, "FP8") == 0)
        *layout = (Layout){.codes = CODES_FP8, .scale = SCALE_BF16, .group = 128};
    else
        return FAIL(
            error, STATUS_INVALID,
            "the format %.40s is unknown; use BF16, F16, FP8, or a type of GGUF such as Q4_K",
            name);
    return STATUS_OK;
}

static void random_row(const Layout *layout, int columns, Random *random, uint8_t *codes) {
    static const uint8_t masks[] = {
        [CODES_FP8] = 0xF7, // no NaN
        [CODES_2] = 0x03,   [CODES_3] = 0x07, [CODES_4] = 0x0F,
        [CODES_5] = 0x1F,   [CODES_6] = 0x3F, [CODES_8] = 0xFF,
    };
    for (int k = 0; k < columns; k++) {
        if (layout_is_float(layout, FLOAT_F16)) // of either sign, from 1/64 to 1/32
            ((uint16_t *)codes)[k] = 0x2400 | (random_bits(random) & 0x83FF);
        else if (layout->codes == CODES_NONE)
            float_store(layout->type, codes, k, (float)(random_unit(random) - 0.5) / 16);
        else if (codes_are_indices(layout->codes)) // each two bytes of an Octet make a valid index
            codes[k] =
                random_bits(random) & (k % 2 ? (codebook_of(layout->codes).size - 1) >> 8 : 0xFF);
        else
            codes[k] = random_bits(random) & masks[layout->codes];
    }
}

void *random_panel(const Layout *layout, int columns) {
    static const uint32_t scales[] = {
        [SCALE_BF16] = 0x3A92, [SCALE_F16] = 0x1491, [SCALE_F32] = 0x3A923456, [SCALE_E4M3] = 0x35,
        [SCALE_E8M0] = 126,    [SCALE_INT8] = 3,     [SCALE_ODD] = 1,
    };
    const uint32_t scale = scales[layout->scale], outer = scales[outer_scale_type(layout->scale)];
    const int groups = CEIL_DIV(columns, HALF_BLOCK);
    const LooseRow row = {mem_alloc(columns, sizeof(float)), mem_alloc(groups, sizeof(GroupBits))};
    for (int i = 0; i < groups; i++)
        row.groups[i] = (GroupBits){scale, scale, outer, outer};

    void *panel = mem_alloc(layout_panel_bytes(layout, columns), 1);
    Random random = {0};
    for (int n = 0; n < PANEL_ROWS; n++) {
        random_row(layout, columns, &random, row.codes);
        panel_put_row(layout, panel, n, columns, row);
    }
    free(row.codes);
    free(row.groups);
    return panel;
}
