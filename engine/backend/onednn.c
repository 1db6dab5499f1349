#include "engine/backend/onednn.h"

#include <assert.h>
#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <stdlib.h>

#include "engine/base/memory.h"

struct OnednnProduct {
    const Kernels *kernels;
    FloatType type;
    int depth;
    size_t block_bytes;
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_primitive_t matmul, reorder;
    dnnl_memory_t input, block;                  // point at the caller's data
    dnnl_memory_t sums, scratchpad, plain_block; // own theirs
};

// Runs `call` unless an earlier one failed.
#define STEP(call) (status = status == dnnl_success ? (call) : status)

// Version 2 describes memory and operations by value, and version 3 by handle.
#if DNNL_VERSION_MAJOR >= 3
typedef dnnl_memory_desc_t MemoryLayout;
#define LAYOUT(layout) (layout)
#define layout_by_tag dnnl_memory_desc_create_with_tag
#define layout_destroy dnnl_memory_desc_destroy
#define describe_matmul(out, engine, input, weights, sums, attributes)                             \
    dnnl_matmul_primitive_desc_create(out, engine, input, weights, NULL, sums, attributes)
#else
typedef dnnl_memory_desc_t MemoryLayout;
#define LAYOUT(layout) (&(layout))
#define layout_by_tag dnnl_memory_desc_init_by_tag
#define layout_destroy(layout) (void)(layout)

static dnnl_status_t describe_matmul(dnnl_primitive_desc_t *out, dnnl_engine_t engine,
                                     const MemoryLayout *input, const MemoryLayout *weights,
                                     const MemoryLayout *sums,
                                     const_dnnl_primitive_attr_t attributes) {
    dnnl_matmul_desc_t matmul;
    dnnl_status_t status = dnnl_matmul_desc_init(&matmul, input, weights, NULL, sums);
    return STEP(dnnl_primitive_desc_create(out, &matmul, attributes, engine, NULL));
}
#endif

static dnnl_status_t create_primitives(OnednnProduct *p) {
    const dnnl_data_type_t type = p->type == FLOAT_BF16 ? dnnl_bf16 : dnnl_f32;
    const dnnl_dims_t input_shape = {ONEDNN_ROWS, p->depth};
    const dnnl_dims_t weight_shape = {p->depth, ONEDNN_COLUMNS};
    const dnnl_dims_t sum_shape = {ONEDNN_ROWS, ONEDNN_COLUMNS};
    MemoryLayout input = {0}, any = {0}, plain = {0}, sums = {0};
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_primitive_desc_t matmul = NULL, reorder = NULL;

    dnnl_status_t status = dnnl_engine_create(&p->engine, dnnl_cpu, 0);
    STEP(dnnl_stream_create(&p->stream, p->engine, dnnl_stream_default_flags));
    STEP(layout_by_tag(&input, 2, input_shape, type, dnnl_ab));
    STEP(layout_by_tag(&any, 2, weight_shape, type, dnnl_format_tag_any));
    STEP(layout_by_tag(&plain, 2, weight_shape, type, dnnl_ab));
    STEP(layout_by_tag(&sums, 2, sum_shape, dnnl_f32, dnnl_ab));
    // Threads would share the library's own scratchpad.
    STEP(dnnl_primitive_attr_create(&attributes));
    STEP(dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user));
    STEP(describe_matmul(&matmul, p->engine, LAYOUT(input), LAYOUT(any), LAYOUT(sums), attributes));
    STEP(dnnl_primitive_create(&p->matmul, matmul));

#define CHOSEN(what) dnnl_primitive_desc_query_md(matmul, dnnl_query_##what##_md, 0)
    STEP(dnnl_reorder_primitive_desc_create(&reorder, LAYOUT(plain), p->engine, CHOSEN(weights),
                                            p->engine, NULL));
    STEP(dnnl_primitive_create(&p->reorder, reorder));
    STEP(dnnl_memory_create(&p->input, LAYOUT(input), p->engine, DNNL_MEMORY_NONE));
    STEP(dnnl_memory_create(&p->block, CHOSEN(weights), p->engine, DNNL_MEMORY_NONE));
    // NOLINTBEGIN(performance-no-int-to-ptr): DNNL_MEMORY_ALLOCATE is a cast of -1
    STEP(dnnl_memory_create(&p->plain_block, LAYOUT(plain), p->engine, DNNL_MEMORY_ALLOCATE));
    STEP(dnnl_memory_create(&p->sums, LAYOUT(sums), p->engine, DNNL_MEMORY_ALLOCATE));
    STEP(dnnl_memory_create(&p->scratchpad, CHOSEN(scratchpad), p->engine, DNNL_MEMORY_ALLOCATE));
    // NOLINTEND(performance-no-int-to-ptr)
    if (status == dnnl_success)
        p->block_bytes = ROUND_UP(dnnl_memory_desc_get_size(CHOSEN(weights)), CACHE_LINE);

    dnnl_primitive_desc_destroy(reorder);
    dnnl_primitive_desc_destroy(matmul);
    dnnl_primitive_attr_destroy(attributes);
    layout_destroy(input);
    layout_destroy(any);
    layout_destroy(plain);
    layout_destroy(sums);
    return status;
}

static Status report(dnnl_status_t status, Error *error) {
    if (status == dnnl_success)
        return STATUS_OK;
    return FAIL(error, STATUS_UNSUPPORTED,
                "oneDNN cannot run this model's matmul here (%s); use --prefill-gemm tessera "
                "and --language-model-only",
                dnnl_status2str(status));
}

Status onednn_create(const Kernels *kernels, FloatType input_type, int depth,
                     OnednnProduct **product, Error *error) {
    *product = mem_alloc(1, sizeof **product);
    **product = (OnednnProduct){.kernels = kernels, .type = input_type, .depth = depth};
    const Status status = report(create_primitives(*product), error);
    if (status != STATUS_OK)
        onednn_destroy(product);
    return status;
}

void onednn_destroy(OnednnProduct **product) {
    OnednnProduct *p = *product;
    if (!p)
        return;
    dnnl_memory_t memories[] = {p->input, p->block, p->sums, p->scratchpad, p->plain_block};
    for (size_t i = 0; i < COUNT_OF(memories); i++)
        dnnl_memory_destroy(memories[i]);
    dnnl_primitive_destroy(p->matmul);
    dnnl_primitive_destroy(p->reorder);
    dnnl_stream_destroy(p->stream);
    dnnl_engine_destroy(p->engine);
    free(p);
    *product = NULL;
}

size_t onednn_block_bytes(const OnednnProduct *product) {
    return product->block_bytes;
}

static void *data_of(const_dnnl_memory_t memory) {
    void *data = NULL;
    dnnl_memory_get_data_handle(memory, &data);
    return data;
}

// [depth][ONEDNN_COLUMNS]
static void *clear_plain_block(const OnednnProduct *product) {
    void *plain = data_of(product->plain_block);
    memset(plain, 0, (size_t)product->depth * ONEDNN_COLUMNS * float_size(product->type));
    return plain;
}

static Status reorder_plain_block(OnednnProduct *product, void *block, Error *error) {
    const dnnl_exec_arg_t operands[] = {{DNNL_ARG_FROM, product->plain_block},
                                        {DNNL_ARG_TO, product->block}};
    dnnl_status_t status = dnnl_memory_set_data_handle(product->block, block);
    STEP(dnnl_primitive_execute(product->reorder, product->stream, COUNT_OF(operands), operands));
    STEP(dnnl_stream_wait(product->stream));
    return report(status, error);
}

Status onednn_copy_block(OnednnProduct *product, void *block, const void *panels, int panel_count,
                         Error *error) {
    const size_t depth = product->depth;
    void *plain = clear_plain_block(product);
    for (size_t panel = 0; panel < (size_t)panel_count; panel++) {
        const uint16_t *from = (const uint16_t *)panels + panel * depth * PANEL_ROWS;
        for (size_t k = 0; k < depth; k++)
            for (size_t n = 0; n < PANEL_ROWS; n++)
                float_store(product->type, plain, k * ONEDNN_COLUMNS + panel * PANEL_ROWS + n,
                            float_from_bf16(from[panel_index(FLOAT_BF16, n, k)]));
    }
    return reorder_plain_block(product, block, error);
}

Status onednn_copy_rows(OnednnProduct *product, void *block, const float *rows, int count,
                        int columns, Error *error) {
    void *plain = clear_plain_block(product);
    for (size_t first = 0; first < (size_t)count; first += HALF_PANEL) // few streams stay in L1
        for (size_t k = 0; k < (size_t)columns; k++)
            for (size_t n = first; n < MIN(first + HALF_PANEL, (size_t)count); n++)
                float_store(product->type, plain, k * ONEDNN_COLUMNS + n, rows[n * columns + k]);
    return reorder_plain_block(product, block, error);
}

float *onednn_multiply_block(OnednnProduct *p, const void *input, const void *block) {
    const dnnl_exec_arg_t operands[] = {{DNNL_ARG_SRC, p->input},
                                        {DNNL_ARG_WEIGHTS, p->block},
                                        {DNNL_ARG_DST, p->sums},
                                        {DNNL_ARG_SCRATCHPAD, p->scratchpad}};
    dnnl_status_t status = dnnl_memory_set_data_handle(p->input, (void *)input);
    STEP(dnnl_memory_set_data_handle(p->block, (void *)block));
    STEP(dnnl_primitive_execute(p->matmul, p->stream, COUNT_OF(operands), operands));
    STEP(dnnl_stream_wait(p->stream));
    assert(status == dnnl_success);
    return data_of(p->sums);
}

static void finish_row(const Kernels *kernels, Epilogue epilogue, float *out, const float *sums,
                       size_t columns) {
    if (epilogue == EPILOGUE_STORE) {
        memcpy(out, sums, columns * sizeof *out);
    } else if (epilogue == EPILOGUE_ADD) {
        kernels->add_scaled(out, sums, 1, (int)columns);
    } else {
        float gate[ONEDNN_COLUMNS / 2], up[ONEDNN_COLUMNS / 2];
        for (size_t n = 0; n < COUNT_OF(gate); n += HALF_PANEL) {
            memcpy(gate + n, sums + 2 * n, HALF_PANEL * sizeof *gate);
            memcpy(up + n, sums + 2 * n + HALF_PANEL, HALF_PANEL * sizeof *up);
        }
        kernels->gate_silu(up, gate, COUNT_OF(gate));
        memcpy(out, up, columns / 2 * sizeof *out);
    }
}

void onednn_multiply(OnednnProduct *product, const MatmulArgs *args) {
    assert(args->input_stride == (size_t)product->depth);
    const float *sums = data_of(product->sums);
    const size_t row_bytes = args->input_stride * float_size(product->type);
    const char *block = args->weights;
    for (int panel = 0; panel < args->panels; panel += ONEDNN_PANELS) {
        const size_t columns = (size_t)MIN(ONEDNN_PANELS, args->panels - panel) * PANEL_ROWS;
        const int column = panel * PANEL_ROWS / (args->epilogue == EPILOGUE_SWIGLU ? 2 : 1);
        for (int row = 0; row < args->rows; row++) {
            if (row % ONEDNN_ROWS == 0)
                onednn_multiply_block(product, (const char *)args->input + row * row_bytes, block);
            finish_row(product->kernels, args->epilogue,
                       args->out + row * args->out_stride + column,
                       sums + (size_t)(row % ONEDNN_ROWS) * ONEDNN_COLUMNS, columns);
        }
        block += product->block_bytes;
    }
    product->kernels->begin_thread(); // oneDNN has loaded its own tile configuration
}
