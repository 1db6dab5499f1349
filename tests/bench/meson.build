test('trial', executable('test_trial', 'test_trial.c', dependencies: [unit, bench]),
  kwargs: unit_options)
test('search', executable('test_search', 'test_search.c', dependencies: [unit, bench]),
  kwargs: unit_options)
