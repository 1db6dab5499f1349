#include "engine/offload/device.h"

#include <assert.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/base/sizes.h"
#include "engine/kernel/floats.h"

#define MODULE_NAME "libtessera-cuda.so"
#define WITHOUT ", or leave out --offload"

enum {
    LIBRARY_BYTES = 256 << 20 // for cuBLAS's code and scratch space, roughly
};

// Memory or a queue, to be given back.
typedef struct Allocation {
    struct Allocation *next;
    void *memory;
    DeviceQueue queue;
} Allocation;

struct Device {
    const OffloadModule *module;
    DeviceInfo info;
    Allocation *allocations;

    atomic_flag is_failing; // its first setter writes `failure`, and then sets `has_failed`
    atomic_bool has_failed;
    Error failure;
};

// The caller frees it.
static char *module_path(void) {
    const char *named = getenv("TESSERA_OFFLOAD_MODULE");
    if (named && *named)
        return mem_format("%s", named);
    char program[PATH_MAX] = {0};
    const char *slash =
        readlink("/proc/self/exe", program, sizeof program - 1) > 0 ? strrchr(program, '/') : NULL;
    char *beside = mem_format("%.*s/" MODULE_NAME, slash ? (int)(slash - program) : 0, program);
    if (slash && access(beside, F_OK) == 0)
        return beside;
    free(beside);
    return mem_format(MODULE_DIR "/" MODULE_NAME);
}

// It stays loaded: CUDA's runtime has threads and exit handlers.
static Status load_module(const char *path, const OffloadModule **module, Error *error) {
    if (access(path, F_OK) != 0)
        return FAIL(error, STATUS_NOT_FOUND,
                    "--offload needs the module %s; build it with -Dcuda=enabled" WITHOUT, path);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return FAIL(error, STATUS_IO,
                    "the offload module cannot be loaded (%s); install the CUDA libraries that it "
                    "was built with" WITHOUT,
                    dlerror());
    *module = dlsym(library, "tessera_offload_module");
    if (*module && (*module)->interface == OFFLOAD_INTERFACE)
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID,
                "%s is not an offload module of this version of Tessera; build both from one tree",
                path);
}

Status device_open(Device **device, Error *error) {
    const OffloadModule *module = NULL;
    AUTO_FREE char *path = module_path();
    TRY(load_module(path, &module, error));
    DeviceInfo info = {0};
    const char *cause = module->probe(&info);
    if (cause)
        return FAIL(
            error, STATUS_UNSUPPORTED,
            "--offload has no GPU to use: %s; check nvidia-smi and CUDA_VISIBLE_DEVICES" WITHOUT,
            cause);
    *device = mem_alloc(1, sizeof **device);
    **device = (Device){module, info, .is_failing = ATOMIC_FLAG_INIT};
    return STATUS_OK;
}

void device_close(Device **device) {
    Device *d = *device;
    if (!d)
        return;
    for (Allocation *allocation = d->allocations, *next; allocation; allocation = next) {
        next = allocation->next;
        if (allocation->memory)
            d->module->release(allocation->memory);
        if (allocation->queue.input_count > 0)
            d->module->close_queue(&allocation->queue);
        free(allocation);
    }
    free(d);
    *device = NULL;
}

const DeviceInfo *device_info(const Device *device) {
    return &device->info;
}

Status device_check_room(const Device *device, size_t bytes, Error *error) {
    if (bytes + LIBRARY_BYTES <= device->info.free_bytes)
        return STATUS_OK;
    return FAIL(
        error, STATUS_NO_MEMORY,
        "--offload needs %.2f GiB on the %s, which has %.2f GiB free; offload less, or free "
        "its memory",
        gibibytes(bytes + LIBRARY_BYTES), device->info.name, gibibytes(device->info.free_bytes));
}

static Allocation *new_allocation(Device *device) {
    Allocation *allocation = mem_alloc(1, sizeof *allocation);
    allocation->next = device->allocations;
    return device->allocations = allocation;
}

static Status set_up(const Device *device, const char *cause, Error *error) {
    if (!cause)
        return STATUS_OK;
    return FAIL(error, STATUS_IO, "the %s cannot be set up: %s; check nvidia-smi" WITHOUT,
                device->info.name, cause);
}

Status device_allocate(Device *device, DeviceMatrix *matrix, int columns, Error *error) {
    Allocation *allocation = new_allocation(device);
    const size_t bytes = (size_t)matrix->outputs * columns * sizeof *matrix->weights;
    TRY(set_up(device, device->module->allocate(bytes, &allocation->memory), error));
    matrix->weights = allocation->memory;
    return STATUS_OK;
}

Status device_upload(Device *device, DeviceMatrix matrix, int first_row, float *rows, int count,
                     int columns, Error *error) {
    const size_t size = (size_t)count * columns;
    for (size_t i = 0; i < size; i++) {
        const uint16_t rounded = bf16_from_float(rows[i]);
        memcpy((char *)rows + i * sizeof rounded, &rounded, sizeof rounded);
    }
    uint16_t *to = matrix.weights + (size_t)first_row * columns;
    return set_up(device, device->module->upload(to, rows, size * sizeof *to), error);
}

const char *device_failure(const Device *device) {
    return device && atomic_load(&device->has_failed) ? device->failure.message : NULL;
}

// It returns only once the failure shows, even if another thread is the one to record it.
static void note_failure(Device *device, const char *cause) {
    if (cause && !atomic_flag_test_and_set(&device->is_failing)) {
        error_set(&device->failure, "the GPU has failed (%s); restart the server", cause);
        log_error("%s", device->failure.message);
        atomic_store(&device->has_failed, true);
    }
    while (cause && !device_failure(device)) {
    }
}

void device_stream_fit(DeviceStream *stream, size_t rows, size_t columns, size_t outputs) {
    stream->input_count = MAX(stream->input_count, rows * columns);
    stream->output_count = MAX(stream->output_count, rows * outputs);
}

size_t device_stream_bytes(const DeviceStream *stream) {
    return stream->terms * stream->input_count * sizeof(uint16_t) +
           stream->output_count * sizeof(float);
}

Status device_stream_open(DeviceStream *stream, Device *device, Error *error) {
    if (stream->input_count == 0)
        return STATUS_OK;
    stream->device = device;
    stream->queue = &new_allocation(device)->queue;
    *stream->queue =
        (DeviceQueue){stream->terms * stream->input_count, .output_count = stream->output_count};
    return set_up(device, device->module->open_queue(stream->queue), error);
}

// Each term is what the ones before it have rounded away.
void device_stream_put(const DeviceStream *stream, const DeviceGemm *gemm, int row,
                       const float *input) {
    const size_t columns = gemm->columns, term_size = gemm->rows * columns;
    uint16_t *first = stream->queue->input + row * columns;
    for (size_t k = 0; k < columns; k++)
        first[k] = bf16_from_float(input[k]);
    for (size_t k = 0; k < columns && gemm->terms > 1; k++) {
        float rest = input[k];
        for (int term = 1; term < gemm->terms; term++) {
            rest -= float_from_bf16(first[(term - 1) * term_size + k]);
            first[term * term_size + k] = bf16_from_float(rest);
        }
    }
}

void device_stream_start(const DeviceStream *stream, const DeviceGemm *gemm) {
    assert(gemm->terms == stream->terms &&
           (size_t)gemm->rows * gemm->columns <= stream->input_count);
    assert(gemm->rows * gemm_outputs(gemm) <= stream->output_count);
    if (!device_failure(stream->device))
        note_failure(stream->device, stream->device->module->start(stream->queue, gemm));
}

void device_stream_wait(const DeviceStream *stream) {
    if (!device_failure(stream->device))
        note_failure(stream->device, stream->device->module->wait(stream->queue));
}
