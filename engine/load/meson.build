# Files: the Hub and safetensors
safetensors = declare_dependency(
  dependencies: base,
  link_with: static_library('safetensors',
    'tensors.c', 'safetensors_file.c', 'safetensors_index.c',
    dependencies: [base, xxhash]))

# The token is safe on redirects only with a libcurl this recent.
hub = declare_dependency(
  dependencies: base,
  link_with: static_library('hub',
    'hub.c', 'hub/cache.c', 'hub/download.c', 'hub/http.c', 'hub/listing.c', 'hub/progress.c',
    'hub/settings.c',
    dependencies: [safetensors, dependency('libcurl', version: '>=7.85'), dependency('libcrypto')]))

# From those files to a model
load = declare_dependency(
  dependencies: [model, safetensors],
  link_with: static_library('load', 'config.c', 'fields.c', 'rope.c', 'sources.c', 'tensor_table.c',
    'weights.c',
    dependencies: [model, safetensors, xxhash]))
