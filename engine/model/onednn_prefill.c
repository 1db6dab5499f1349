#include "engine/model/onednn_prefill.h"

#include <assert.h>

typedef struct {
    const Matrix *items[MAX_LAYERS * MAX_DENSE_MATRICES];
    int count;
} MatrixList;

static void list_matrices(const Part *part, MatrixList *list) {
    list->count = 0;
    for (int layer = 0; layer < part->config.layer_count; layer++) {
        const Matrix *dense[MAX_DENSE_MATRICES];
        for (int i = layer_dense_matrices(&part->layers[layer], dense); i-- > 0;)
            if (layout_is_float(&dense[i]->layout, FLOAT_BF16))
                list->items[list->count++] = dense[i];
    }
}

static int block_count(const Shard *shard) {
    return shard ? CEIL_DIV(range_size(shard->panels), ONEDNN_PANELS) : 0;
}

size_t onednn_prefill_bytes(const Part *part, int team) {
    MatrixList list;
    list_matrices(part, &list);
    size_t bytes = 0;
    for (int i = 0; i < list.count; i++)
        bytes += block_count(matrix_shard(list.items[i], team)) * ONEDNN_PANELS *
                 panel_bytes(list.items[i]->kernel->input_type, list.items[i]->columns);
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
    const Replica *replica = context;
    const Workspace *workspace = &replica->workspaces[worker->group];
    MatrixList list;
    list_matrices(workspace->part, &list);
    for (int i = 0; i < list.count; i++) {
        const Matrix *matrix = list.items[i];
        OnednnProduct **product =
            &workspace->scratch[worker->group_rank].onednn[depth_index(workspace, matrix)];
        if (!*product)
            TRY(onednn_create(replica->kernels, matrix->kernel->input_type,
                              panel_depth(matrix->columns), product, error));
    }
    return STATUS_OK;
}

static void lay_out(Workspace *workspace, const MatrixList *list) {
    for (int i = 0; i < list->count; i++) {
        const Matrix *matrix = list->items[i];
        const size_t block_bytes =
            onednn_block_bytes(onednn_product_for(workspace, workspace->scratch, matrix));
        for (Shard *shard = matrix->shards; shard < matrix->shards + matrix->shard_count; shard++)
            shard->onednn_blocks = region_take(&workspace->onednn_regions[shard->team],
                                               block_count(shard), block_bytes);
    }
}

static Status map_blocks(Workspace *workspace, Error *error) {
    MatrixList list;
    list_matrices(workspace->part, &list);
    lay_out(workspace, &list);
    const Range teams = workspace->part->group->teams;
    for (int team = teams.begin; team < teams.end; team++)
        TRY(region_map(&workspace->onednn_regions[team], plan_home(workspace->plan, team, true),
                       "oneDNN's copy of the weights", error));
    lay_out(workspace, &list);
    return STATUS_OK;
}

static Status copy_blocks(const Worker *worker, void *context, Error *error) {
    const Workspace *workspace = &((const Replica *)context)->workspaces[worker->group];
    MatrixList list;
    list_matrices(workspace->part, &list);
    for (int i = 0; i < list.count; i++) {
        const Matrix *matrix = list.items[i];
        const Shard *shard = matrix_shard(matrix, worker->team);
        OnednnProduct *product =
            onednn_product_for(workspace, &workspace->scratch[worker->group_rank], matrix);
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

Status onednn_prefill_enable(Replica *replica, Error *error) {
    const int parts = model_part_count(replica->model);
    for (Workspace *w = replica->workspaces; w < replica->workspaces + parts; w++) {
        MatrixList list;
        list_matrices(w->part, &list);
        for (int i = 0; i < list.count; i++)
            w->onednn_depths[depth_index(w, list.items[i])] = panel_depth(list.items[i]->columns);
    }
    TRY(pool_try(replica->pool, create_products, replica, error));
    for (int p = 0; p < parts; p++)
        TRY(map_blocks(&replica->workspaces[p], error));
    return pool_try(replica->pool, copy_blocks, replica, error);
}
