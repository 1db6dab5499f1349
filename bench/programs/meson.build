executable('bench-grammar', 'grammar.c', dependencies: grammar)
executable('bench-speculation', 'speculation.c', dependencies: [bench, engine_flags])
executable('bench-vision', 'vision.c', dependencies: runtime)
