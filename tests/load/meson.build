# Files: the Hub and safetensors
test('safetensors',
  executable('test_safetensors', 'test_safetensors.c', dependencies: [unit, model_files]),
  kwargs: unit_options)
executable('hub_resolve', 'hub_resolve.c', dependencies: hub)

test('config', executable('test_config', 'test_config.c', dependencies: [unit, load]),
  kwargs: unit_options)
