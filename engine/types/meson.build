types = declare_dependency(
  dependencies: base,
  link_with: static_library('types', 'profile.c', 'routing.c', dependencies: base))
