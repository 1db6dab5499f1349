# Files: the Hub and safetensors
safetensors = declare_dependency(
  dependencies: base,
  link_with: static_library('safetensors',
    'safetensors.c', 'safetensors_file.c', 'safetensors_index.c',
    dependencies: [base, xxhash]))
