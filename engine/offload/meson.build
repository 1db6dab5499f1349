module_dir = get_option('prefix') / get_option('libdir') / 'tessera'
offload = declare_dependency(
  dependencies: base,
  link_with: static_library('offload', 'device.c',
    c_args: '-DMODULE_DIR="@0@"'.format(module_dir),
    dependencies: [base, cc.find_library('dl', required: false)]))

# It is looked for beside nvcc, since the module has nothing for nvcc itself to compile.
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
cuda_source = files('cuda.c')
if nvcc.found()
  toolkit = run_command('realpath', nvcc.full_path(), check: true).stdout().strip() / '../..'
  toolkit = run_command('realpath', '-m', toolkit, check: true).stdout().strip()
  cuda_headers = declare_dependency(
    include_directories: top,
    compile_args: toolkit == '/usr' ? [] : ['-isystem', toolkit / 'include'])
  cuda_dirs = toolkit == '/usr' ? [] : [toolkit / 'lib64', toolkit / 'lib']
  cuda_libraries = [cc.find_library('cublas', dirs: cuda_dirs),
                    cc.find_library('cudart', dirs: cuda_dirs)]
endif
