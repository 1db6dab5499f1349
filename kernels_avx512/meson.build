avx512_flags = avx2_flags + ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-mavx512bf16',
  '-mavx512vnni']
tier_libraries += static_library('kernels_avx512', 'init.c', 'matmul_bf16.c', 'matmul_int8.c',
  simd_sources, c_args: avx512_flags, include_directories: top)
