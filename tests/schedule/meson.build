test('scheduler', executable('test_scheduler', 'test_scheduler.c', dependencies: [unit, schedule]),
  kwargs: unit_options)
