#include "engine/place/offload.h"

#include "engine/base/log.h"

size_t placement_device_bytes(const PlacementInput *input, const Placement *placement) {
    size_t bytes = input->tower_device_bytes * placement->plan.replica_count;
    for (size_t i = 0; i < placement->sources.matrix_count; i++)
        bytes += matrix_device_bytes(placement->sources.matrices[i].matrix);
    for (int r = 0; r < placement->plan.replica_count; r++) {
        const Model *model = placement->replicas[r].model;
        for (int p = 0; p < model_part_count(model); p++)
            bytes += device_stream_bytes(&model->parts[p].device_stream);
    }
    return bytes;
}

Status placement_map_device(Placement *placement, Device *device, Error *error) {
    for (size_t i = 0; i < placement->sources.matrix_count; i++) {
        Matrix *matrix = placement->sources.matrices[i].matrix;
        if (matrix->device_stream)
            TRY(device_allocate(device, &matrix->device, matrix->columns, error));
    }
    for (int r = 0; r < placement->plan.replica_count; r++) {
        const Model *model = placement->replicas[r].model;
        for (int p = 0; p < model_part_count(model); p++)
            TRY(device_stream_open(&model->parts[p].device_stream, device, error));
    }
    return STATUS_OK;
}

Status placement_weigh_offload(const PlacementInput *input, const Placement *placement,
                               OffloadEstimate *estimate, Error *error) {
    PlacementInput on_host = *input;
    on_host.precision.offload = 0;
    Placement *other;
    TRY(placement_create(&on_host, input->settings->strategy, &other, error));
    *estimate = (OffloadEstimate){1 / placement->cost.seconds, 1 / other->cost.seconds};
    placement_free(&other);
    return STATUS_OK;
}

void offload_warn(OffloadEstimate estimate) {
    if (estimate.with < estimate.without)
        log_warning("--offload is expected to slow decode down, from a ceiling of %.0f tokens a "
                    "second to %.0f; measure both, or offload only vision",
                    estimate.without, estimate.with);
}
