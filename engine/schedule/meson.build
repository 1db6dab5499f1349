schedule = declare_dependency(
  dependencies: prefix_cache,
  link_with: static_library('schedule', 'costs.c', 'governor.c', 'order.c', 'pacer.c', 'reuse.c',
    'scheduler.c', 'snapshots.c', dependencies: prefix_cache))
