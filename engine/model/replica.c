#include "engine/model/replica.h"

#include <stdlib.h>

void replica_describe(Replica *replica, Model *model, const Kernels *kernels, KvType kv_type,
                      int max_rows) {
    const int parts = model_part_count(model);
    *replica = (Replica){
        .model = model,
        .kernels = kernels,
        .pool = pool_create(model->plan, model->groups),
        .caches = mem_alloc(parts, sizeof *replica->caches),
        .workspaces = mem_alloc(parts, sizeof *replica->workspaces),
    };
    for (int p = 0; p < parts; p++) {
        const Part *part = &model->parts[p];
        cache_describe(&replica->caches[p], &part->config, model->plan, part->group->teams,
                       kv_type);
        workspace_describe(&replica->workspaces[p], model, p, max_rows);
    }
}

Status replica_map(Replica *replica, int page_count, int slot_count, Error *error) {
    for (int p = 0; p < model_part_count(replica->model); p++) {
        TRY(cache_map(&replica->caches[p], page_count, slot_count, error));
        TRY(workspace_map(&replica->workspaces[p], error));
    }
    return STATUS_OK;
}

void replica_free(Replica *replica) {
    if (!replica->model)
        return;
    for (int p = 0; p < model_part_count(replica->model); p++) {
        cache_unmap(&replica->caches[p]);
        workspace_free(&replica->workspaces[p]);
    }
    free(replica->caches);
    free(replica->workspaces);
    pool_destroy(&replica->pool);
    model_free(&replica->model);
}

// Each piece reads a stage's weights again, so it must have rows enough to pay for that: about 16
// for each expert.
int replica_micro_batches(const Replica *replica, int rows) {
    const Model *model = replica->model;
    if (!model_is_pipeline(model) || model_part_count(model) == 1)
        return 1;
    const FfnConfig *ffn = &model->config.ffn;
    const int least_rows = MAX(32, 16 * ffn->experts / MAX(ffn->active_experts, 1));
    return MAX(1, MIN(rows / least_rows, 4 * model_part_count(model)));
}

int replica_stage_layers(const Replica *replica) {
    int layers = 0;
    for (int p = 0; p < model_part_count(replica->model); p++)
        layers = MAX(layers, replica->model->parts[p].config.layer_count);
    return layers;
}

// A pipeline has cut its batch already.
int replica_mixer_pieces(const Replica *replica, int rows) {
    return model_is_pipeline(replica->model) ? 1 : MAX(1, rows / PIECE_ROWS);
}

int replica_layer_blocks(const Replica *replica, int rows) {
    const int stages = model_is_pipeline(replica->model) ? model_part_count(replica->model) : 1;
    const int ticks = replica_micro_batches(replica, rows) + stages - 1;
    return ticks * replica_stage_layers(replica) * (replica_mixer_pieces(replica, rows) + 1);
}

void replica_select(const Replica *replica, int stream) {
    for (int p = 0; p < model_part_count(replica->model); p++) {
        Workspace *workspace = &replica->workspaces[p];
        if (workspace->residual == workspace->residuals[stream])
            return; // and every thread keeps its copy of that cache line
        workspace->residual = workspace->residuals[stream];
        workspace->rotation = workspace->rotations[stream];
    }
}
