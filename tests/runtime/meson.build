foreach name : ['capacity', 'load_progress', 'page_cache', 'tiers', 'tuning']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: subject),
    kwargs: unit_options)
endforeach
