foreach name : ['pool', 'quota']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [unit, numa]),
    kwargs: unit_options)
endforeach
