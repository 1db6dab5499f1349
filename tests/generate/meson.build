test('engine', executable('test_engine', 'test_engine.c', dependencies: [unit, engine]),
  kwargs: unit_options)
