#include "kernels_simd/simd.h"

INLINE Vector load_b(const SmallProduct *p, size_t b_size, size_t index) {
    if (b_size == 1)
        return vector_load_int8((const int8_t *)p->b + index);
    return vector_load_typed(b_size == 2 ? FLOAT_BF16 : FLOAT_F32, p->b, index);
}

INLINE void multiply_tile(const SmallProduct *p, size_t b_size, int row, int rows, int column,
                          int vectors, Lookahead *ahead) {
    const float *a = p->a + row * p->a_stride;
    float *c = p->c + row * p->c_stride + column;

    Vector sums[TILE_ROWS][2];
    UNROLL
    for (int r = 0; r < rows; r++)
        for (size_t v = 0; v < (size_t)vectors; v++)
            sums[r][v] =
                p->accumulate ? vector_load(c + r * p->c_stride + v * LANES) : vector_of(0);

    for (int k = 0; k < p->depth; k++) {
        if (b_size < 4) // only KV is read from memory
            look_ahead(ahead, 1, INTO_L1);
        Vector b[2];
        for (size_t v = 0; v < (size_t)vectors; v++)
            b[v] = load_b(p, b_size, k * p->b_stride + column + v * LANES);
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

INLINE void multiply_rows(const SmallProduct *p, size_t b_size, int row, int rows,
                          Lookahead *ahead) {
    int column = 0;
    for (; column + 2 * LANES <= p->columns; column += 2 * LANES)
        multiply_tile(p, b_size, row, rows, column, 2, ahead);
    if (2 * LANES > VECTOR_STEP && column < p->columns)
        multiply_tile(p, b_size, row, rows, column, 1, ahead);
}

void TIERED(small_product)(const SmallProduct *product) {
    const SmallProduct p = *product; // a copy, which stores to `c` cannot alias
    const int turns = CEIL_DIV(p.rows, TILE_ROWS) * CEIL_DIV(p.columns, 2 * LANES) * p.depth;
    Lookahead ahead =
        p.next && turns > 0 ? lookahead_over(p.next, p.next_bytes, turns) : (Lookahead){p.b, 0};
    for (int row = 0, count; row < p.rows; row += count) {
        count = next_tile_rows(p.rows - row);
        if (p.b_size == 1) {
            WITH_CONSTANT_ROWS(rows, count, multiply_rows(&p, 1, row, rows, &ahead))
        } else if (p.b_size == 2) {
            WITH_CONSTANT_ROWS(rows, count, multiply_rows(&p, 2, row, rows, &ahead))
        } else {
            WITH_CONSTANT_ROWS(rows, count, multiply_rows(&p, 4, row, rows, &ahead))
        }
    }
}
