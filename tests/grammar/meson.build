executable('follow', 'follow.c', dependencies: grammar)
test('constraint', executable('test_constraint', 'test_constraint.c', dependencies: [unit, generate]),
  kwargs: unit_options)
