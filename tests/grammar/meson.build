executable('follow', 'follow.c', dependencies: grammar)
executable('walk', 'walk.c', '../text/scripted_reply.c', dependencies: grammar)
test('constraint',
  executable('test_constraint', 'test_constraint.c', dependencies: [unit, generate]),
  kwargs: unit_options)
