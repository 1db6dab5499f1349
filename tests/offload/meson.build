test_offload = executable('test_offload', 'test_offload.c', dependencies: subject)
modules = {'offload': shared_module('host', 'host_module.c', include_directories: top)}
if nvcc.found()
  modules += {'offload through a fake CUDA':
    shared_module('fake-cuda', cuda_source, 'fake_cuda.c', dependencies: cuda_headers)}
endif
foreach name, module : modules
  test(name, test_offload, env: {'TESSERA_OFFLOAD_MODULE': module.full_path()}, depends: module,
    kwargs: unit_options)
endforeach
