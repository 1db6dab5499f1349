sample = declare_dependency(
  dependencies: [kernel, tokenizer],
  link_with: static_library('sample',
    'chain.c', 'logits_processors.c', 'sampler.c',
    dependencies: [kernel, tokenizer]))
