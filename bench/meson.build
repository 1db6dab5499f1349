executable('bench-kernels', 'kernels.c', dependencies: [backend, numa])
executable('bench-model', 'flags.c', 'model.c', dependencies: generate)
executable('bench-speculation', 'flags.c', 'speculation.c', dependencies: generate)
executable('bench-sampler', 'sampler.c', dependencies: [engine, generate])
