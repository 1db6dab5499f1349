generate_needs = [grammar, hub, media, place, schedule, tune, xxhash]
generate = declare_dependency(
  dependencies: generate_needs,
  link_with: static_library('generate',
    'announce.c', 'archive.c', 'capacity.c', 'chain.c', 'drafter.c', 'encoder.c', 'generator.c',
    'job.c', 'job_batch.c', 'load_progress.c', 'options.c', 'profiler.c', 'prompt_images.c',
    'reports.c', 'route_counter.c', 'rules.c', 'runtime.c', 'sampler.c', 'sight.c', 'sizing.c',
    'speculation.c', 'steering.c', 'waits.c',
    dependencies: generate_needs))
