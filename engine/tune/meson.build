tune = declare_dependency(
  dependencies: [hub, place],
  link_with: static_library('tune',
    'chooser.c', 'kernel_report.c', 'knobs.c', 'places.c', 'rig.c', 'shapes.c', 'tune.c',
    'tuning.c', 'workloads.c',
    dependencies: [hub, place]))
