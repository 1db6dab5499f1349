executable('bench-grammar', 'grammar.c', dependencies: grammar)
executable('bench-speculation', 'flags.c', 'speculation.c', dependencies: generate)
executable('bench-sampler', 'sampler.c', dependencies: [engine, generate])
executable('bench-vision', 'vision.c', dependencies: generate)
