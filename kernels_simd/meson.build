simd_sources = files('attention.c', 'delta.c', 'expand.c', 'input_pack.c', 'matmul.c',
  'matmul_few.c', 'matmul_fp8.c', 'matmul_int16.c', 'matmul_spans.c', 'matmul_wide.c',
  'panel_reader.c', 'rows.c', 'small_product.c')
