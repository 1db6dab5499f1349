foreach name : ['pool', 'quota', 'simulator', 'slab', 'topology']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [unit, numa]),
    kwargs: unit_options)
endforeach

# The suite `threads` is the one that also runs under ThreadSanitizer.
pool_pthreads = files('pool_pthreads.c')
test('barriers',
  executable('test_barriers', 'test_pool.c', pool_pthreads, dependencies: [unit, numa]),
  args: '*pinned*', suite: 'threads', kwargs: unit_options)
