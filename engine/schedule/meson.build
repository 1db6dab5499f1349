schedule = declare_dependency(
  dependencies: prefix_cache,
  link_with: static_library('schedule',
    'acceptance.c', 'costs.c', 'draft_policy.c', 'pacer.c', 'prefill_policy.c', 'reuse.c',
    'scheduler.c', 'snapshots.c',
    dependencies: prefix_cache))
