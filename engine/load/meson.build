# Each folder needs only those above it here.
load_sources = files(
  # Stored numbers, and how they are packed.
  'format/act_order.c', 'format/block_packers.c', 'format/blocks.c', 'format/expect.c',
  'format/finite.c', 'format/module.c', 'format/panel_writer.c', 'format/planes.c',
  'format/quantize.c', 'format/repack.c', 'format/single.c', 'format/stored.c', 'format/suffix.c',
  # The families, and what a model's configs say.
  'config/config.c', 'config/family.c', 'config/fields.c', 'config/generation_config.c',
  'config/gguf_config.c', 'config/gguf_tower.c', 'config/quantization_config.c', 'config/rope.c',
  'config/vision_setup.c',
  # From a weight's name to its tensors.
  'checkpoint/checkpoint.c', 'checkpoint/gguf_names.c', 'checkpoint/sidecars.c',
  # From those tensors to a model's shards.
  'weights/load_jobs.c', 'weights/source_builder.c', 'weights/sources.c', 'weights/summary.c',
  'weights/tensor_table.c', 'weights/unread.c', 'weights/vision_weights.c', 'weights/weights.c')
load = declare_dependency(
  dependencies: [media, model, model_files],
  link_with: static_library('load', load_sources,
    c_args: '-fno-trapping-math', # or GCC leaves the quantizers' clamps scalar
    dependencies: [media, model, model_files, xxhash]))
