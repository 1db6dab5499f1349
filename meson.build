project('tessera', 'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=0.61',
  default_options: ['c_std=c11', 'optimization=3', 'debug=true', 'warning_level=2'])

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE', '-Wshadow', '-Wvla', '-Wstrict-prototypes', '-Wmissing-prototypes',
  '-Wformat=2', '-fno-math-errno',
  language: 'c')

# Every #include names a path from the top of the tree.
top = include_directories('.')
libm = cc.find_library('m')
threads = dependency('threads')
utf8proc = dependency('libutf8proc')
xxhash = dependency('libxxhash')
version_flag = '-DTESSERA_VERSION="@0@"'.format(meson.project_version())

subdir('engine/base')
subdir('engine/types')

subdir('engine/kernel')
tier_libraries = []
# Under clang's sanitizers the unrolled kernels take minutes to compile, so fuzzers do without.
if host_machine.cpu_family() == 'x86_64' and not get_option('libfuzzer')
  subdir('kernels_simd')
  subdir('kernels_avx2')
  subdir('kernels_avx512')
  subdir('kernels_amx')
endif
tier_flags = tier_libraries.length() > 0 ? ['-DHAS_VECTOR_TIERS'] : []
subdir('numa')
subdir('engine')
subdir('bench')
subdir('server')
tessera = executable('tessera', 'server/main.c', dependencies: server, install: true)
if nvcc.found() # beside the program, which looks for it there
  shared_module('tessera-cuda', cuda_source, dependencies: [cuda_headers, cuda_libraries],
    install: true, install_dir: module_dir)
endif
subdir('server/deploy')
install_data('README.md', 'CHANGELOG.md', 'LICENSE', install_dir: doc_dir)
install_subdir('docs', install_dir: doc_dir)
install_subdir('topologies', install_dir: get_option('datadir') / 'tessera',
  exclude_files: 'generate.py')

if get_option('tests')
  subdir('bench/programs')
  subdir('tests')
endif
