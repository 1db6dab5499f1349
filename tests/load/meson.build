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
