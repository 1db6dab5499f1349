// Products of a batch's rows and matrices, divided among threads.
#pragma once

#include "engine/model/step.h"

enum {
    MAX_DENSE_PRODUCTS = 4 // between two barriers
};

// One multiplication: out = input * matrix^T.
typedef struct {
    const Matrix *matrix;
    const float *input; // rows of matrix_inputs()
    const int *gather;  // [rows]: which of them to take, or NULL for the first `rows`
    const float *norm;  // the weights of an RMS norm that each goes through first, or NULL
    float *out;
    size_t out_stride; // room for whole panels
    int rows;
    Epilogue epilogue;
    bool is_lone; // of a lone reply, and so multiplied as one row would be
} Product;

// A product of every row of the batch.
static inline Product product_of(const Step *step, const Matrix *matrix, const float *input,
                                 const float *norm, float *out, size_t out_stride,
                                 Epilogue epilogue) {
    return (Product){matrix,
                     input,
                     NULL,
                     norm,
                     out,
                     out_stride,
                     step->batch->row_count,
                     .epilogue = epilogue,
                     .is_lone = batch_is_lone_reply(step->batch)};
}

static inline size_t product_source_row(const Product *product, int row) {
    return product->gather ? product->gather[row] : row;
}

// Whether oneDNN multiplies, in place of a kernel.
static inline bool product_takes_onednn(const Product *product) {
    const Matrix *matrix = product->matrix;
    return product->rows >= ONEDNN_ROWS / 2 && !product->is_lone && matrix->shard_count > 0 &&
           matrix->shards->onednn_blocks;
}

// That packs its input, and as a rule multiplies.
static inline const MatmulKernel *product_kernel(const Product *product) {
    const Matrix *matrix = product->matrix;
    return product->rows <= matrix->most_rows || product->is_lone || product_takes_onednn(product)
               ? matrix->kernel
               : matrix->batch_kernel;
}

// Input: pack.c

enum {
    MAX_FORMS = 4,
};

// A batch's rows, normalised and packed once in each form that some kernel takes.
typedef struct {
    const float *input, *norm; // what they are made of
    int columns;
    struct {
        const MatmulKernel *kernel;
        char *rows; // packed_stride elements apart
    } forms[MAX_FORMS];
    int form_count;
} PackedRows;

// Chooses the forms that these products of one input take, and their room in the workspace. That
// is free again after the barrier that follows the last of them.
PackedRows packed_rows_for(const Step *step, const Product *products, int count);

// Fills in some columns of a row, from a multiple of PACK_COLUMNS on. With a norm, all.
void pack_columns(const Step *step, const PackedRows *packed, size_t row, Range columns);

// Both for all rows, once the residual stream is whole, and then a barrier. For FEW_ROWS it does
// nothing, since it takes less for each thread to pack those itself.
PackedRows pack_input(const Step *step, const Product *products, int count);

// One row, after its norm. It lasts until the thread's next call.
const float *product_input(const Step *step, const Product *product, int row);

// The rows as the product's kernel takes them, `stride` elements apart: where they lie in `packed`,
// which may be NULL, or else in the thread's own block, which keeps them until the next barrier.
const char *product_packed(const Step *step, const Product *product, const PackedRows *packed,
                           Range rows, size_t stride);

// Tasks: cut.c

// How a product's rows are cut.
typedef struct {
    int count, row_step;
} Blocks;

static inline Range block_rows(Blocks blocks, Range rows, int block) {
    return range_share(rows, blocks.row_step, block, blocks.count);
}

// The fewest that each stay in a core's cache.
Blocks largest_blocks(const Step *step, const Product *product, int rows);

// Lists what `multiply` does. A unit is a panel of the team's shard, and a task's id is its
// product's index, plus `count` for each part of split-K before its own.
void list_products(const Step *step, const Product *products, int count, int parts, TaskList *list);

// The same for one of many products, each with its own input.
void list_product(const Step *step, const Product *product, int id, TaskList *list);

// Those of the team's shard, which may be none.
Range own_panels(const Step *step, const Matrix *matrix);

// Multiplying

// Each team multiplies by its own shards, and its threads divide that work by cost. The products
// have the same input, and every thread of a group must make the same call. The caller ends the
// phase.
void multiply(const Step *step, const Product *products, int count, const PackedRows *packed,
              Phase phase);

// In these, `panels` count from the first of the team's shard.
void multiply_panels(const Step *step, const Product *product, const PackedRows *packed, Range rows,
                     Range panels);
void multiply_columns(const Step *step, const Product *product, const PackedRows *packed,
                      Range panels, Range columns);
Interval weights_of_panels(const Step *step, const Matrix *matrix, Range panels);

// For a kernel's sums of one row that come from elsewhere. `panels` count from the matrix's first.
void apply_epilogue(const Step *step, const Product *product, int row, Range panels,
                    const float *sums);

// Into how many parts `multiply` cuts the columns, as a rule 1; one part's; and how it then goes
// on.
int split_k_parts(const Step *step, const Product *products, int count);
Range split_k_columns(const Matrix *matrix, int part, int parts);
void split_k_multiply(const Step *step, const Product *products, int count, int parts,
                      const PackedRows *packed, Phase phase);

// The two halves of `multiply` for those products whose matrices are on the device.
DeviceGemm offloaded_start(const Step *step, const Product *products, int count);
void offloaded_finish(const Step *step, const DeviceGemm *gemm, const Product *products, int count);
