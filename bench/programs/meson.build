executable('bench-grammar', 'grammar.c', dependencies: grammar)
executable('bench-speculation', 'flags.c', 'speculation.c', dependencies: generate)
executable('bench-sampler', 'sampler.c', dependencies: engine)
executable('bench-vision', 'vision.c', dependencies: runtime)
