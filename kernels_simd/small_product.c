#include "kernels_simd/simd.h"

INLINE void multiply_tile(const SmallProduct *p, FloatType b_type, int row, int rows, int column,
                          int vectors) {
    const float *a = p->a + row * p->a_stride;
    float *c = p->c + row * p->c_stride + column;

    Vector sums[TILE_ROWS][2];
    UNROLL
    for (int r = 0; r < rows; r++)
        for (size_t v = 0; v < (size_t)vectors; v++)
            sums[r][v] =
                p->accumulate ? vector_load(c + r * p->c_stride + v * LANES) : vector_of(0);

    for (int k = 0; k < p->depth; k++) {
        Vector b[2];
        for (size_t v = 0; v < (size_t)vectors; v++)
            b[v] = vector_load_typed(b_type, p->b, k * p->b_stride + column + v * LANES);
        UNROLL
        for (int r = 0; r < rows; r++)
            for (int v = 0; v < vectors; v++)
                sums[r][v] = vector_fma(vector_of(a[r * p->a_stride + k]), b[v], sums[r][v]);
    }

    UNROLL
    for (int r = 0; r < rows; r++)
        for (size_t v = 0; v < (size_t)vectors; v++)
            vector_store(c + r * p->c_stride + v * LANES, sums[r][v]);
}

INLINE void multiply_rows(const SmallProduct *p, FloatType b_type, int row, int rows) {
    int column = 0;
    for (; column + 2 * LANES <= p->columns; column += 2 * LANES)
        multiply_tile(p, b_type, row, rows, column, 2);
    if (2 * LANES > VECTOR_STEP && column < p->columns)
        multiply_tile(p, b_type, row, rows, column, 1);
}

void TIERED(small_product)(const SmallProduct *product) {
    const SmallProduct p = *product; // a copy, which stores to `c` cannot alias
    for (int row = 0, count; row < p.rows; row += count) {
        count = next_tile_rows(p.rows - row);
        if (p.b_type == FLOAT_BF16) {
            WITH_CONSTANT_ROWS(rows, count, multiply_rows(&p, FLOAT_BF16, row, rows))
        } else {
            WITH_CONSTANT_ROWS(rows, count, multiply_rows(&p, FLOAT_F32, row, rows))
        }
    }
}
