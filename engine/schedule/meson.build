schedule = declare_dependency(
  dependencies: base,
  link_with: static_library('schedule', 'scheduler.c', dependencies: base))
