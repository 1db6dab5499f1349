# Files: safetensors, GGUF and the Hub
test('safetensors',
  executable('test_safetensors', 'test_safetensors.c', dependencies: [unit, model_files]),
  kwargs: unit_options)
executable('hub_resolve', 'hub_resolve.c', dependencies: hub)
executable('describe_model', 'describe_model.c', dependencies: load)
packed_row = declare_dependency(
  link_with: static_library('packed_row', 'packed_row.c', dependencies: load))
executable('decode_blocks', 'decode_blocks.c', dependencies: [load, packed_row])

test('config', executable('test_config', 'test_config.c', dependencies: [unit, load]),
  kwargs: unit_options)
test('quantize', executable('test_quantize', 'test_quantize.c', dependencies: [unit, load]),
  kwargs: unit_options)
test('packing',
  executable('test_packing', 'test_packing.c', '../kernel/random_panels.c',
    dependencies: [unit, load]),
  kwargs: unit_options)
test('read_ahead', executable('test_read_ahead', 'test_read_ahead.c', dependencies: [unit, load]),
  kwargs: unit_options)
