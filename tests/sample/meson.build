test('sampler', executable('test_sampler', 'test_sampler.c', dependencies: [unit, generate]),
  kwargs: unit_options)
