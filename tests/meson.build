# C tests run from the top of the tree, so they name fixtures as tests/fixtures/...
unit = declare_dependency(dependencies: [base, dependency('cmocka')])
unit_options = {'workdir': meson.project_source_root(), 'timeout': 600}

subdir('base')
subdir('kernel')
subdir('numa')
subdir('model')
subdir('place')
subdir('offload')
subdir('tune')
subdir('schedule')
subdir('generate')
subdir('media')
subdir('bench')

subdir('text')
subdir('grammar')

subdir('load')

subdir('fuzz')
