executable('follow', 'follow.c', dependencies: grammar)
test('constraint', executable('test_constraint', 'test_constraint.c', dependencies: [unit, grammar]),
  kwargs: unit_options)
