test('strategies', executable('test_strategies', 'test_strategies.c', dependencies: subject),
  kwargs: unit_options)
