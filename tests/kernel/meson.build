test('floats', executable('test_floats', 'test_floats.c', dependencies: [unit, kernel]),
  kwargs: unit_options)
test('layouts',
  executable('test_layouts', 'test_layouts.c', 'random_panels.c', dependencies: [unit, kernel]),
  kwargs: unit_options)
test_kernels = executable('test_kernels', 'harness.c', 'random_panels.c', 'test_matmul.c',
  'test_mixers.c', 'test_peak.c', 'test_rows.c', dependencies: [unit, bench])
test('kernels', test_kernels, kwargs: unit_options)
