foreach name : ['account', 'json', 'redact', 'utf8']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: unit),
    kwargs: unit_options)
endforeach
