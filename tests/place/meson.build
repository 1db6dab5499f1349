foreach name : ['execution', 'page_cache', 'properties', 'quantized', 'strategies']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: subject),
    kwargs: unit_options)
endforeach
test('races', executable('test_races', 'test_races.c', pool_pthreads, dependencies: subject),
  suite: 'threads', kwargs: unit_options)
executable('locality', 'locality.c', dependencies: engine)
