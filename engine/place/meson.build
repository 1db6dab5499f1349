place = declare_dependency(
  dependencies: load,
  link_with: static_library('place', 'footprint.c', 'locality.c', 'memory_report.c', 'offload.c',
    'placement.c', 'report.c', 'settings.c', dependencies: load))
