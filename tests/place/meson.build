foreach name : ['page_cache', 'properties', 'quantized', 'strategies', 'wide']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: subject),
    kwargs: unit_options)
endforeach
test('races', executable('test_races', 'test_races.c', pool_pthreads, dependencies: subject),
  suite: 'threads', kwargs: unit_options)
test('wide races',
  executable('test_wide_races', 'test_wide.c', pool_pthreads, dependencies: subject),
  args: '*race', suite: 'threads', kwargs: unit_options)
executable('locality', 'locality.c', dependencies: engine)
test('rehearsal',
  executable('test_rehearsal', 'test_rehearsal.c', dependencies: [unit, bench]),
  kwargs: unit_options)
