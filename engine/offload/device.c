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
#include "engine/base/str.h"
#include "engine/kernel/floats.h"

#define MODULE_NAME "libtessera-cuda.so"
#define WITHOUT ", or leave out --offload"

enum {
    LIBRARY_BYTES = 256 << 20 // for cuBLAS's code and scratch space, roughly
};

// What must be given back.
typedef struct Loan {
    struct Loan *next;
    void *memory;
    DeviceQueue queue;
} Loan;

struct Device {
    const OffloadModule *module;
    DeviceFacts facts;
    Loan *loans;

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
    char *path = module_path();
    const Status status = load_module(path, &module, error);
    free(path);
    TRY(status);
    DeviceFacts facts = {0};
    const char *cause = module->probe(&facts);
    if (cause)
        return FAIL(
            error, STATUS_UNSUPPORTED,
            "--offload has no GPU to use: %s; check nvidia-smi and CUDA_VISIBLE_DEVICES" WITHOUT,
            cause);
    *device = mem_alloc(1, sizeof **device);
    **device = (Device){module, facts, .is_failing = ATOMIC_FLAG_INIT};
    return STATUS_OK;
}

void device_close(Device **device) {
    Device *d = *device;
    if (!d)
        return;
    for (Loan *loan = d->loans, *next; loan; loan = next) {
        next = loan->next;
        if (loan->memory)
            d->module->release(loan->memory);
        if (loan->queue.input_count > 0)
            d->module->close_queue(&loan->queue);
        free(loan);
    }
    free(d);
    *device = NULL;
}

const DeviceFacts *device_facts(const Device *device) {
    return &device->facts;
}

Status device_check_room(const Device *device, size_t bytes, Error *error) {
    if (bytes + LIBRARY_BYTES <= device->facts.free_bytes)
        return STATUS_OK;
    return FAIL(
        error, STATUS_NO_MEMORY,
        "--offload needs %.2f GiB on the %s, which has %.2f GiB free; offload less, or free "
        "its memory",
        gibibytes(bytes + LIBRARY_BYTES), device->facts.name, gibibytes(device->facts.free_bytes));
}

static Loan *new_loan(Device *device) {
    Loan *loan = mem_alloc(1, sizeof *loan);
    loan->next = device->loans;
    return device->loans = loan;
}

static Status set_up(const Device *device, const char *cause, Error *error) {
    if (!cause)
        return STATUS_OK;
    return FAIL(error, STATUS_IO, "the %s cannot be set up: %s; check nvidia-smi" WITHOUT,
                device->facts.name, cause);
}

Status device_allocate(Device *device, DeviceMatrix *matrix, int columns, Error *error) {
    Loan *loan = new_loan(device);
    const size_t bytes = (size_t)matrix->outputs * columns * sizeof *matrix->weights;
    TRY(set_up(device, device->module->allocate(bytes, &loan->memory), error));
    matrix->weights = loan->memory;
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

void lane_fit(Lane *lane, size_t rows, size_t columns, size_t outputs) {
    lane->input_count = MAX(lane->input_count, rows * columns);
    lane->output_count = MAX(lane->output_count, rows * outputs);
}

size_t lane_bytes(const Lane *lane) {
    return lane->terms * lane->input_count * sizeof(uint16_t) + lane->output_count * sizeof(float);
}

Status lane_open(Lane *lane, Device *device, Error *error) {
    if (lane->input_count == 0)
        return STATUS_OK;
    lane->device = device;
    lane->queue = &new_loan(device)->queue;
    *lane->queue =
        (DeviceQueue){lane->terms * lane->input_count, .output_count = lane->output_count};
    return set_up(device, device->module->open_queue(lane->queue), error);
}

// Each term is what the ones before it have rounded away.
void lane_put(const Lane *lane, const DeviceGemm *gemm, int row, const float *input) {
    const size_t columns = gemm->columns, term_size = gemm->rows * columns;
    uint16_t *first = lane->queue->input + row * columns;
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

void lane_start(const Lane *lane, const DeviceGemm *gemm) {
    assert(gemm->terms == lane->terms && (size_t)gemm->rows * gemm->columns <= lane->input_count);
    assert(gemm->rows * gemm_outputs(gemm) <= lane->output_count);
    if (!device_failure(lane->device))
        note_failure(lane->device, lane->device->module->start(lane->queue, gemm));
}

void lane_wait(const Lane *lane) {
    if (!device_failure(lane->device))
        note_failure(lane->device, lane->device->module->wait(lane->queue));
}
