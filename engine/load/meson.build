load = declare_dependency(
  dependencies: [media, model, model_files],
  link_with: static_library('load',
    'checkpoint.c', 'config.c', 'fields.c', 'generation_config.c', 'gguf_names.c',
    'load_jobs.c', 'quantization_config.c', 'rope.c', 'sidecars.c', 'sources.c', 'summary.c',
    'tensor_table.c', 'unread.c', 'vision_setup.c', 'vision_weights.c', 'weights.c',
    'format/act_order.c', 'format/block_packers.c', 'format/blocks.c', 'format/expect.c',
    'format/finite.c', 'format/module.c', 'format/panel_writer.c', 'format/planes.c',
    'format/quantize.c', 'format/repack.c', 'format/single.c', 'format/stored.c', 'format/suffix.c',
    c_args: '-fno-trapping-math', # or GCC leaves the quantizers' clamps scalar
    dependencies: [media, model, model_files, xxhash]))
