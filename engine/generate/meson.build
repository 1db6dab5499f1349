generate = declare_dependency(
  dependencies: [grammar, runtime, schedule, text, types],
  link_with: static_library('generate',
    'disk_connector.c', 'drafter.c', 'encoder.c', 'generator.c', 'job.c', 'job_batch.c',
    'profiler.c', 'prompt_images.c', 'reports.c', 'route_counter.c', 'stats.c', 'step_loop.c',
    'waits.c',
    dependencies: [grammar, runtime, schedule, text, types, xxhash]))
