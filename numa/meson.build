numa_needs = [base, dependency('hwloc', version: '>=2.3'), dependency('numa'), dependency('openmp')]
numa = declare_dependency(
  dependencies: base,
  link_with: static_library('placement',
    'affinity.c', 'bandwidth.c', 'barrier.c', 'deal.c', 'intervals.c', 'memory.c', 'plan.c',
    'pool.c', 'pool_openmp.c', 'probe.c', 'quota.c', 'simulated_barrier.c', 'simulated_lines.c',
    'simulator.c', 'slab.c', 'topology.c',
    dependencies: numa_needs))
