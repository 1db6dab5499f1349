simd_sources = files('attention.c', 'delta.c', 'matmul.c', 'rows.c', 'small_product.c')
