cache = declare_dependency(link_with: static_library('cache', 'cache.c', dependencies: numa))
