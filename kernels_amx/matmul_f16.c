// Matmul of F16 weights on tiles of BF16, with no weight rounded. Each is the sum of two BF16: its
// first 8 bits, and its last 3. Most F16 files were made from BF16, and where a pair of panels has
// no second terms, it costs the tiles no more than BF16 does.
#include "kernels_amx/kernels.h"
#include "kernels_simd/simd.h"

enum {
    PREFETCH_BYTES = 4096
};

// Two columns as a pair of BF16, cut short.
INLINE void store_pair(uint16_t *to, Vector first, Vector second) {
    vector_store((float *)to, (Vector)((Quads)first >> 16 | ((Quads)second & BF16_MASK)));
}

// Makes a panel of the first terms, and one of the second unless `seconds` is NULL. Returns whether
// any second term is not zero.
INLINE bool split_panel(const uint16_t *panel, size_t depth, uint16_t *firsts, uint16_t *seconds) {
    Quads all = {0};
    for (size_t at = 0; at < depth * PANEL_ROWS; at += 2 * PANEL_ROWS) {
        __builtin_prefetch((const char *)(panel + at) + PREFETCH_BYTES);
        const Vector even = vector_load_f16(panel + at),
                     odd = vector_load_f16(panel + at + PANEL_ROWS);
        all |= (Quads)even | (Quads)odd;
        store_pair(firsts + at, even, odd);
        if (seconds)
            store_pair(seconds + at, even - (Vector)((Quads)even & BF16_MASK),
                       odd - (Vector)((Quads)odd & BF16_MASK));
    }
    return _mm512_test_epi32_mask((__m512i)all, _mm512_set1_epi32(~BF16_MASK)) != 0;
}

void matmul_bf16_f16_amx(const MatmulArgs *args) {
    const size_t depth = args->depth, size = depth * PANEL_ROWS;
    uint16_t *expanded = args->expanded; // two panels
    MatmulArgs part = *args;
    part.weights = expanded;
    for (int pair = 0; pair < args->panels; pair += 2) {
        const uint16_t *weights = (const uint16_t *)args->weights + pair * size;
        const int panels = MIN(2, args->panels - pair);
        int whole = 0;
        while (whole < panels &&
               !split_panel(weights + whole * size, depth, expanded + whole * size, NULL))
            whole++;
        if (whole == panels) {
            part.out = args->out + panel_out_column(args->epilogue, pair);
            part.panels = panels;
            matmul_bf16_bf16_amx(&part);
            continue;
        }
        for (int i = 0; i < panels; i++) {
            split_panel(weights + i * size, depth, expanded, expanded + size);
            part.out = args->out + panel_out_column(args->epilogue, pair + i);
            part.panels = 2;
            matmul_bf16_terms_amx(&part);
        }
    }
}
