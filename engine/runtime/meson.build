runtime = declare_dependency(
  dependencies: [hub, place, sample],
  link_with: static_library('runtime',
    'announce.c', 'capacity.c', 'identity.c', 'knobs.c', 'load.c', 'load_progress.c',
    'multimodal.c', 'options.c', 'plan.c', 'runtime.c', 'sizing.c', 'speculation.c', 'tuning.c',
    'tuning_path.c',
    dependencies: [hub, place, sample, xxhash]))
