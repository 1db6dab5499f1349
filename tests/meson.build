# A test's own code runs too briefly to repay a higher -O.
unit = declare_dependency(dependencies: [base, dependency('cmocka')], compile_args: '-O1')
# C tests run from the top of the tree, so they name fixtures as tests/fixtures/...
unit_options = {'workdir': meson.project_source_root(), 'timeout': 600}

subdir('base')
subdir('kernel')
subdir('numa')
subdir('files')
subdir('schedule')
subdir('model')
subdir('offload')
subdir('media')
subdir('text')
subdir('grammar')
subdir('sample')
subdir('load')
subdir('place')
subdir('runtime')
subdir('generate')
subdir('bench')
subdir('server')
subdir('fuzz')
if tier_libraries.length() > 0
  subdir('guests')
endif
