foreach name : ['costs', 'draft_policy', 'pacer', 'reuse', 'scheduler', 'suffix_index']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [unit, schedule]),
    kwargs: unit_options)
endforeach
