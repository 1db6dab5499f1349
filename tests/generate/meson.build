foreach name, needs : {'engine': engine, 'ngram': base}
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [unit, needs]),
    kwargs: unit_options)
endforeach
