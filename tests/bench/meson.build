test('trial', executable('test_trial', 'test_trial.c', dependencies: [unit, server]),
  kwargs: unit_options)
