foreach name : ['properties', 'quantized', 'strategies', 'wide']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: subject),
    kwargs: unit_options)
endforeach
test('races', executable('test_races', 'test_races.c', pool_pthreads, dependencies: subject),
  suite: 'threads', kwargs: unit_options)
test('wide races',
  executable('test_wide_races', 'test_wide.c', pool_pthreads, dependencies: subject),
  args: '*race', suite: 'threads', kwargs: unit_options)
executable('locality', 'locality.c', dependencies: engine)
