test('chooser', executable('test_chooser', 'test_chooser.c', dependencies: [unit, bench]),
  kwargs: unit_options)
test('tuning', executable('test_tuning', 'test_tuning.c', dependencies: subject),
  kwargs: unit_options)
