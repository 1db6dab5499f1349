kernel = declare_dependency(
  dependencies: base,
  link_with: static_library('kernel',
    'panel.c', 'reference.c', 'reference_matmul.c', 'reference_mixers.c', dependencies: base))
