bench = declare_dependency(
  dependencies: engine,
  link_with: static_library('bench',
    'machine/limits.c', 'machine/peak.c', 'machine/rehearsal.c', 'machine/work.c',
    'kernels/chooser.c', 'kernels/kernel_report.c', 'kernels/microbench.c', 'kernels/shapes.c',
    'kernels/tune.c', 'kernels/workloads.c', 'load/arrivals.c', 'load/completion.c', 'load/local.c',
    'load/peak_memory.c', 'load/peer.c', 'load/remote.c', 'load/series.c', 'load/trial.c',
    'suite/dataset.c', 'suite/headline.c', 'suite/rehearse.c', 'suite/report.c', 'suite/runner.c',
    'suite/search.c', 'suite/suite.c', 'suite/sweep.c', 'output/builder.c', 'output/html.c',
    'output/json.c', 'output/tables.c', 'output/tables_headline.c', 'output/tables_projection.c',
    'output/text.c',
    c_args: [tier_flags, version_flag],
    dependencies: [engine, dependency('libcurl')]))
