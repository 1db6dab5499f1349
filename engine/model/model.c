#include "engine/model/model.h"

#include <assert.h>
#include <stdlib.h>

Shard *matrix_shard(const Matrix *matrix, int team) {
    for (int i = 0; i < matrix->shard_count; i++)
        if (matrix->shards[i].team == team)
            return &matrix->shards[i];
    return NULL;
}

void matrix_read_row(const Matrix *matrix, int row, float *out) {
    assert(row >= 0 && row < matrix->rows);
    const int panel = row / PANEL_ROWS;
    const Shard *shard = matrix->shards;
    while (panel >= shard->panels.end)
        shard++;
    const size_t offset =
        (panel - shard->panels.begin) * panel_bytes(matrix->type, matrix->columns);
    panel_read_row(matrix->type, shard->data + offset, row % PANEL_ROWS, matrix->columns, out);
}

int layer_dense_matrices(const Layer *layer, const Matrix *matrices[MAX_DENSE_MATRICES]) {
    int count = 0;
    if (layer->kind == LAYER_DELTA) {
        matrices[count++] = &layer->delta.qkv;
        matrices[count++] = &layer->delta.z;
        matrices[count++] = &layer->delta.a;
        matrices[count++] = &layer->delta.b;
        matrices[count++] = &layer->delta.out;
    } else {
        matrices[count++] = &layer->attention.q;
        matrices[count++] = &layer->attention.k;
        matrices[count++] = &layer->attention.v;
        matrices[count++] = &layer->attention.out;
    }
    matrices[count++] = &layer->dense.gate_up;
    matrices[count++] = &layer->dense.down;
    return count;
}

size_t model_bytes(const Model *model) {
    size_t bytes = 0;
    for (int team = 0; team < model->team_count; team++)
        bytes += model->regions[team].used;
    return bytes;
}

static size_t matrix_bytes(const Matrix *matrix) {
    return (size_t)matrix->rows * matrix->columns * float_size(matrix->type);
}

size_t model_bytes_per_token(const Model *model) {
    size_t bytes = matrix_bytes(&model->head);
    for (const Layer *layer = model->layers; layer < model->layers + model->config.layer_count;
         layer++) {
        const Matrix *dense[MAX_DENSE_MATRICES];
        for (int i = layer_dense_matrices(layer, dense); i-- > 0;)
            bytes += matrix_bytes(dense[i]);
        if (layer->experts)
            bytes += matrix_bytes(&layer->router) +
                     model->config.ffn.active_experts * (matrix_bytes(&layer->experts[0].gate_up) +
                                                         matrix_bytes(&layer->experts[0].down));
    }
    return bytes;
}

void model_free(Model **model) {
    if (!*model)
        return;
    for (int team = 0; team < (*model)->team_count; team++)
        region_unmap(&(*model)->regions[team]);
    arena_free(&(*model)->arena);
    free(*model);
    *model = NULL;
}
