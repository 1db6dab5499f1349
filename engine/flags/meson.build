engine_flags = declare_dependency(
  dependencies: runtime,
  link_with: static_library('flags', 'engine_flags.c', 'flag.c', 'numbers.c',
    dependencies: runtime))
