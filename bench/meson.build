executable('bench-kernels', 'kernels.c', dependencies: [backend, numa])
executable('bench-model', 'bandwidth.c', 'model.c', dependencies: generate)
executable('bench-sampler', 'sampler.c', dependencies: [engine, generate])
