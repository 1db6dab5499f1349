avx2_flags = ['-mavx2', '-mfma', '-mf16c']
tier_libraries += static_library('kernels_avx2', 'init.c', 'matmul_int8.c', simd_sources,
  c_args: avx2_flags, include_directories: top)
