numa = declare_dependency(
  dependencies: base,
  link_with: static_library('numa', 'barrier.c', 'memory.c', 'pool.c', 'quota.c', 'topology.c',
    dependencies: [base, dependency('hwloc', version: '>=2.2'), dependency('openmp')]))
