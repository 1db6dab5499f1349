foreach name : ['chooser', 'rehearsal', 'search', 'trial']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [unit, bench]),
    kwargs: unit_options)
endforeach
