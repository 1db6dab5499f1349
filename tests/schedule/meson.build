foreach name : ['costs', 'draft_policy', 'pacer', 'reuse', 'scheduler']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [unit, schedule]),
    kwargs: unit_options)
endforeach
