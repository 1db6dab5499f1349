# Files: safetensors, GGUF and the Hub
model_files = declare_dependency(
  dependencies: base,
  link_with: static_library('model_files',
    'family.c', 'gguf/choose.c', 'gguf/header.c', 'gguf/keys.c', 'gguf/parts.c',
    'gguf/sidecar.c',
    'gguf/translate_config.c', 'gguf/translate_tokenizer.c', 'gguf/translate_tower.c',
    'model_files.c',
    'safetensors_file.c', 'safetensors_index.c', 'tensor_file.c', 'tensors.c',
    dependencies: [base, xxhash]))

# The token is safe on redirects only with a libcurl this recent.
hub = declare_dependency(
  dependencies: base,
  link_with: static_library('hub',
    'hub.c', 'hub/cache.c', 'hub/download.c', 'hub/fetch.c', 'hub/header.c', 'hub/http.c',
    'hub/listing.c', 'hub/name.c', 'hub/preview.c', 'hub/progress.c', 'hub/settings.c',
    'hub/snapshot.c',
    dependencies: [model_files, dependency('libcurl', version: '>=7.85'), dependency('libcrypto')]))

# From those files to a model
load = declare_dependency(
  dependencies: [model, model_files],
  link_with: static_library('load', 'checkpoint.c', 'config.c', 'fields.c', 'generation_config.c',
    'gguf_names.c', 'rope.c', 'sources.c', 'summary.c', 'tensor_table.c', 'unread.c',
    'sidecars.c', 'vision_setup.c', 'vision_weights.c', 'weights.c', 'format/blocks.c',
    'format/expect.c', 'format/finite.c', 'format/module.c', 'format/planes.c', 'format/quantize.c',
    'format/repack.c', 'format/scheme.c', 'format/single.c', 'format/stored.c',
    'format/act_order.c', 'format/suffix.c',
    'load_jobs.c', 'read_ahead.c', 'format/block_packers.c', 'format/panel_writer.c',
    c_args: '-fno-trapping-math', # or GCC leaves the quantizers' clamps scalar
    dependencies: [media, model, model_files, threads, xxhash]))
