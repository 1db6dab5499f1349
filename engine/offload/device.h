// The engine's side of an offload module: its memory, its queues and its first failure.
#pragma once

#include <stdbool.h>

#include "engine/base/status.h"
#include "engine/offload/module.h"

typedef struct Device Device;

// Loads $TESSERA_OFFLOAD_MODULE, or else the CUDA module from beside the program or from where it
// is installed.
Status device_open(Device **device, Error *error);

// Frees all that was taken from it.
void device_close(Device **device);

const DeviceFacts *device_facts(const Device *device);

// `bytes` is all that the weights and the queues will take.
Status device_check_room(const Device *device, size_t bytes, Error *error);

// Not from several threads at once.
Status device_allocate(Device *device, DeviceMatrix *matrix, int columns, Error *error);

// Rounds some rows to BF16, in place, and uploads them.
Status device_upload(Device *device, DeviceMatrix matrix, int first_row, float *rows, int count,
                     int columns, Error *error);

// NULL while all is well. A failure is final, since it may have ruined what the device holds.
const char *device_failure(const Device *device);

// The way to the device for one group of threads.
typedef struct {
    Device *device;
    DeviceQueue *queue;
    int terms; // in which an input is sent: 1, or 3 to keep all the bits of FP32
    size_t input_count, output_count; // the most in one GEMM, for one term
} Lane;

static inline Lane lane_describe(bool exact) {
    return (Lane){.terms = exact ? 3 : 1};
}

// Makes it large enough for a GEMM of this size.
void lane_fit(Lane *lane, size_t rows, size_t columns, size_t outputs);

// Of pinned memory, and as much again on the device.
size_t lane_bytes(const Lane *lane);

// Does nothing for a lane that no GEMM has been fitted to.
Status lane_open(Lane *lane, Device *device, Error *error);

// A GEMM: any threads put its rows, one thread starts it and waits, and then any read the outputs.
// Those are worthless once the device has failed.
void lane_put(const Lane *lane, const DeviceGemm *gemm, int row, const float *input);
void lane_start(const Lane *lane, const DeviceGemm *gemm);
void lane_wait(const Lane *lane);

static inline float *lane_outputs(const Lane *lane, const DeviceGemm *gemm, int row) {
    return lane->queue->output + row * gemm_outputs(gemm);
}
