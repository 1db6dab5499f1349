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

const DeviceInfo *device_info(const Device *device);

// `bytes` is all that the weights and the queues will take.
Status device_check_room(const Device *device, size_t bytes, Error *error);

// Not from several threads at once.
Status device_allocate(Device *device, DeviceMatrix *matrix, int columns, Error *error);

// Rounds some rows to BF16, in place, and uploads them.
Status device_upload(Device *device, DeviceMatrix matrix, int first_row, float *rows, int count,
                     int columns, Error *error);

// NULL while all is well. A failure is final, since it may have ruined what the device holds.
const char *device_failure(const Device *device);

// One group of threads' queue of GEMMs, with its buffers. It is sized before the device is open.
typedef struct {
    Device *device;
    DeviceQueue *queue;
    int terms; // in which an input is sent: 1, or 3 to keep all the bits of FP32
    size_t input_count, output_count; // the most in one GEMM, for one term
} DeviceStream;

static inline DeviceStream device_stream_describe(bool exact) {
    return (DeviceStream){.terms = exact ? 3 : 1};
}

// Makes it large enough for a GEMM of this size.
void device_stream_fit(DeviceStream *stream, size_t rows, size_t columns, size_t outputs);

// Of pinned memory, and as much again on the device.
size_t device_stream_bytes(const DeviceStream *stream);

// Does nothing for a stream that no GEMM has been fitted to.
Status device_stream_open(DeviceStream *stream, Device *device, Error *error);

// A GEMM: any threads put its rows, one thread starts it and waits, and then any read the outputs.
// Those are worthless once the device has failed.
void device_stream_put(const DeviceStream *stream, const DeviceGemm *gemm, int row,
                       const float *input);
void device_stream_start(const DeviceStream *stream, const DeviceGemm *gemm);
void device_stream_wait(const DeviceStream *stream);

static inline float *device_stream_outputs(const DeviceStream *stream, const DeviceGemm *gemm,
                                           int row) {
    return stream->queue->output + row * gemm_outputs(gemm);
}
