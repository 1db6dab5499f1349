#include "engine/model/onednn_prefill.h"

#include <assert.h>
#include <stdlib.h>

typedef struct {
    const Matrix **matrices;
    int count;
    const Kernels *kernels;
    Workspace *workspace;
} Copy;

// The caller frees the list.
static Copy list_matrices(const Model *model) {
    Copy copy = {0};
    copy.matrices = mem_alloc(model->config.layer_count, MAX_DENSE_MATRICES * sizeof(Matrix *));
    for (int layer = 0; layer < model->config.layer_count; layer++) {
        const Matrix *dense[MAX_DENSE_MATRICES];
        for (int i = layer_dense_matrices(&model->layers[layer], dense); i-- > 0;)
            if (dense[i]->type == FLOAT_BF16)
                copy.matrices[copy.count++] = dense[i];
    }
    return copy;
}

size_t onednn_prefill_bytes(const Model *model) {
    const Copy copy = list_matrices(model);
    size_t bytes = 0;
    for (int i = 0; i < copy.count; i++)
        bytes += matrix_panels(copy.matrices[i]) *
                 panel_bytes(copy.matrices[i]->kernel->input_type, copy.matrices[i]->columns);
    free((void *)copy.matrices);
    return bytes;
}

// The entry of `onednn_depths` that holds the matrix's depth, or else the first empty one.
static int depth_index(const Workspace *workspace, const Matrix *matrix) {
    int index = 0;
    while (workspace->onednn_depths[index] != 0 &&
           workspace->onednn_depths[index] != panel_depth(matrix->columns)) {
        index++;
        assert(index < MAX_DEPTHS);
    }
    return index;
}

OnednnProduct *onednn_product_for(const Workspace *workspace, const Scratch *own,
                                  const Matrix *matrix) {
    return own->onednn[depth_index(workspace, matrix)];
}

static Status create_products(const Worker *worker, void *context, Error *error) {
    const Copy *copy = context;
    Scratch *own = &copy->workspace->scratch[worker->index];
    for (int i = 0; i < copy->count; i++) {
        const Matrix *matrix = copy->matrices[i];
        OnednnProduct **product = &own->onednn[depth_index(copy->workspace, matrix)];
        if (!*product)
            TRY(onednn_create(copy->kernels, matrix->kernel->input_type,
                              panel_depth(matrix->columns), packed_stride(matrix->columns), product,
                              error));
    }
    return STATUS_OK;
}

static int block_count(const Shard *shard) {
    return CEIL_DIV(range_size(shard->panels), ONEDNN_PANELS);
}

static void lay_out(const Copy *copy) {
    Workspace *workspace = copy->workspace;
    for (int i = 0; i < copy->count; i++) {
        const Matrix *matrix = copy->matrices[i];
        const size_t block_bytes =
            onednn_block_bytes(onednn_product_for(workspace, workspace->scratch, matrix));
        for (Shard *shard = matrix->shards; shard < matrix->shards + matrix->shard_count; shard++)
            shard->onednn_blocks =
                region_take(&workspace->onednn_weights, block_count(shard), block_bytes);
    }
}

static Status copy_blocks(const Worker *worker, void *context, Error *error) {
    const Copy *copy = context;
    const Scratch *own = &copy->workspace->scratch[worker->index];
    for (int i = 0; i < copy->count; i++) {
        const Matrix *matrix = copy->matrices[i];
        const Shard *shard = matrix_shard(matrix, worker->team);
        OnednnProduct *product = onednn_product_for(copy->workspace, own, matrix);
        for (int block = worker->rank; shard && block < block_count(shard);
             block += worker->team_size) {
            const int first = block * ONEDNN_PANELS;
            TRY(onednn_copy_block(product,
                                  shard->onednn_blocks + block * onednn_block_bytes(product),
                                  shard->data + first * panel_bytes(FLOAT_BF16, matrix->columns),
                                  MIN(ONEDNN_PANELS, range_size(shard->panels) - first), error));
        }
    }
    return STATUS_OK;
}

static Status make_copy(Copy *copy, Pool *pool, Error *error) {
    Workspace *workspace = copy->workspace;
    for (int i = 0; i < copy->count; i++)
        workspace->onednn_depths[depth_index(workspace, copy->matrices[i])] =
            panel_depth(copy->matrices[i]->columns);
    TRY(pool_try(pool, create_products, copy, error));
    lay_out(copy);
    TRY(region_map(&workspace->onednn_weights, "oneDNN's copy of the weights", error));
    lay_out(copy);
    return pool_try(pool, copy_blocks, copy, error);
}

Status onednn_prefill_enable(Model *model, const Kernels *kernels, Workspace *workspace, Pool *pool,
                             Error *error) {
    Copy copy = list_matrices(model);
    copy.kernels = kernels;
    copy.workspace = workspace;
    const Status status = make_copy(&copy, pool, error);
    free((void *)copy.matrices);
    return status;
}
