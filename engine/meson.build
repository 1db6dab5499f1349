# The layers above the kernels, from the bottom up.
subdir('backend')
subdir('counting')
subdir('offload')

subdir('files')
subdir('files/hub')
subdir('cache')
subdir('schedule')
subdir('media')

subdir('model')
subdir('text/tokenizer')
subdir('text/jinja')
subdir('text/reply')
subdir('text')
subdir('grammar')
subdir('sample')

subdir('load')
subdir('place')
subdir('runtime')
subdir('flags')
subdir('generate')

engine = declare_dependency(
  dependencies: [generate, engine_flags],
  link_with: static_library('engine',
    'engine.c', 'stream.c', 'tokenize.c',
    dependencies: generate))
