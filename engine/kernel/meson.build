kernel = declare_dependency(
  dependencies: base,
  link_with: static_library('kernel',
    'codebook.c', 'kv_page.c', 'layout.c', 'reference.c', 'reference_codes.c',
    'reference_matmul.c', 'reference_mixers.c', dependencies: base))
