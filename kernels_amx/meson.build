tier_libraries += static_library('kernels_amx', 'attention.c', 'delta.c', 'emulator.c',
  'init.c', 'matmul_bf16.c', 'matmul_f16.c', 'matmul_int8.c', 'split.c', 'tiles.c',
  c_args: avx512_flags + ['-mamx-tile', '-mamx-bf16', '-mamx-int8'], include_directories: top)
