generate_needs = [hub, place, schedule, xxhash]
generate = declare_dependency(
  dependencies: generate_needs,
  link_with: static_library('generate',
    'archive.c', 'capacity.c', 'drafter.c', 'generator.c', 'job.c', 'options.c', 'rules.c',
    'runtime.c', 'sampler.c', 'speculation.c', 'steering.c',
    dependencies: generate_needs))
