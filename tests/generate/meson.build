foreach name, needs : {'capacity': generate, 'engine': engine, 'load_progress': generate,
    'ngram': base, 'sampler': generate}
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [unit, needs]),
    kwargs: unit_options)
endforeach
