executable('bench-grammar', 'grammar.c', dependencies: grammar)
executable('bench-speculation', 'speculation.c', dependencies: [generate, engine_flags])
executable('bench-sampler', 'sampler.c', dependencies: engine)
executable('bench-vision', 'vision.c', dependencies: runtime)
