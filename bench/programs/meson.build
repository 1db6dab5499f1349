executable('bench-grammar', 'grammar.c', dependencies: grammar)
executable('bench-speculation', 'speculation.c', dependencies: [generate, engine_flags])
executable('bench-vision', 'vision.c', dependencies: runtime)
