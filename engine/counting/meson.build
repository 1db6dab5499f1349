counting = declare_dependency(
  dependencies: [kernel, numa],
  link_with: static_library('counting',
    'counting.c', 'stated.c', 'warm.c',
    dependencies: [kernel, numa]))
