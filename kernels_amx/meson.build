amx_flags = avx512_flags + ['-mamx-tile', '-mamx-bf16', '-mamx-int8']
tier_libraries += static_library('kernels_amx', 'attention.c', 'delta.c', 'init.c',
  'matmul_bf16.c', 'matmul_f16.c', 'matmul_int8.c', 'split.c', 'tiles.c',
  c_args: amx_flags, include_directories: top)
