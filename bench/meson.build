executable('bench-kernels', 'kernels.c', dependencies: [backend, numa])
executable('bench-model', 'model.c', dependencies: generate)
executable('bench-sampler', 'sampler.c', dependencies: [engine, generate])
