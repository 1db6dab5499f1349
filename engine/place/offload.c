#include "engine/place/offload.h"

#include "engine/base/log.h"

size_t placement_device_bytes(const PlacementInput *input, const Placement *placement) {
    size_t bytes = input->tower_device_bytes * placement->plan.replica_count;
    for (size_t i = 0; i < placement->sources.matrix_count; i++)
        bytes += matrix_device_bytes(placement->sources.matrices[i].matrix);
    for (int r = 0; r < placement->plan.replica_count; r++) {
        const Model *model = placement->replicas[r].model;
        for (int p = 0; p < model_part_count(model); p++)
            bytes += lane_bytes(&model->parts[p].lane);
    }
    return bytes;
}

Status placement_map_device(Placement *placement, Device *device, Error *error) {
    for (size_t i = 0; i < placement->sources.matrix_count; i++) {
        Matrix *matrix = placement->sources.matrices[i].matrix;
        if (matrix->lane)
            TRY(device_allocate(device, &matrix->device, matrix->columns, error));
    }
    for (int r = 0; r < placement->plan.replica_count; r++) {
        const Model *model = placement->replicas[r].model;
        for (int p = 0; p < model_part_count(model); p++)
            TRY(lane_open(&model->parts[p].lane, device, error));
    }
    return STATUS_OK;
}

Status placement_weigh_offload(const PlacementInput *input, const Placement *placement,
                               OffloadOutlook *outlook, Error *error) {
    PlacementInput on_host = *input;
    on_host.precision.offload = 0;
    Placement *other;
    TRY(placement_create(&on_host, input->settings->strategy, &other, error));
    *outlook = (OffloadOutlook){1 / placement->cost.seconds, 1 / other->cost.seconds};
    placement_free(&other);
    return STATUS_OK;
}

void offload_warn(OffloadOutlook outlook) {
    if (outlook.with < outlook.without)
        log_warning("--offload is expected to slow decode down, from a ceiling of %.0f tokens a "
                    "second to %.0f; measure both, or offload only vision",
                    outlook.without, outlook.with);
}
