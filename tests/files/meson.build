foreach name : ['read_ahead', 'safetensors']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [unit, load]),
    kwargs: unit_options)
endforeach
executable('hub_resolve', 'hub_resolve.c', dependencies: hub)
executable('describe_model', 'describe_model.c', dependencies: load)
