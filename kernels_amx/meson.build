tier_libraries += static_library('kernels_amx', 'matmul_bf16.c', 'tiles.c',
  c_args: avx512_flags + ['-mamx-tile', '-mamx-bf16'], include_directories: top)
