model = declare_dependency(
  dependencies: [backend, cache, counting, numa, offload],
  link_with: static_library('model',
    'attend.c', 'attention.c', 'convolve.c', 'cut.c', 'delta.c', 'drafts.c', 'dummy_routing.c',
    'experts.c', 'ffn.c', 'forward.c', 'mixer.c', 'model.c', 'multiply.c', 'multiply_offloaded.c',
    'onednn_prefill.c', 'pack.c', 'prefetch.c', 'replica.c', 'residency.c', 'residual.c', 'route.c',
    'split_k.c', 'split_kv.c', 'step.c', 'transfer.c', 'vision_attention.c', 'vision_forward.c',
    'vision_tower.c', 'workspace.c',
    dependencies: [backend, cache, counting, numa, offload]))
