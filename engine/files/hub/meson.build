# The token is safe on redirects only with a libcurl this recent.
hub = declare_dependency(
  dependencies: model_files,
  link_with: static_library('hub',
    'cache.c', 'download.c', 'fetch.c', 'header.c', 'http.c', 'hub.c', 'listing.c', 'name.c',
    'preview.c', 'progress.c', 'settings.c', 'snapshot.c',
    dependencies: [model_files, dependency('libcurl', version: '>=7.85'), dependency('libcrypto')]))
