cache = declare_dependency(link_with: static_library('cache', 'cache.c', dependencies: numa))

prefix_cache = declare_dependency(
  dependencies: base,
  link_with: static_library('prefix_cache',
    'block_pool.c', 'budget.c', 'disk.c', 'disk_file.c', 'disk_index.c', 'prefix.c', 'runs.c',
    'suffix_index.c', 'tree.c',
    dependencies: [base, xxhash, dependency('libcrypto')]))
