foreach name : ['costs', 'governor', 'pacer', 'reuse', 'scheduler']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [unit, schedule]),
    kwargs: unit_options)
endforeach
