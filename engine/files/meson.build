model_files = declare_dependency(
  dependencies: base,
  link_with: static_library('model_files',
    'gguf_choose.c', 'gguf_header.c', 'gguf_keys.c', 'gguf_parts.c', 'gguf_sidecar.c',
    'gguf_vocabulary.c', 'model_files.c', 'read_ahead.c', 'safetensors_file.c',
    'safetensors_index.c', 'tensor_file.c', 'tensors.c',
    dependencies: [base, xxhash]))
