executable('follow', 'follow.c', dependencies: grammar)
executable('walk', 'walk.c', dependencies: [grammar, scripted_reply])
test('constraint',
  executable('test_constraint', 'test_constraint.c', dependencies: [unit, generate]),
  kwargs: unit_options)
