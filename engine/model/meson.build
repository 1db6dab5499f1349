model = declare_dependency(
  dependencies: [backend, cache, counting, numa, offload],
  link_with: static_library('model',
    'attend.c', 'attention.c', 'delta.c', 'drafts.c', 'dummy_routing.c', 'ffn.c', 'forward.c',
    'model.c', 'multiply.c', 'multiply_offloaded.c', 'onednn_prefill.c', 'replica.c',
    'residency.c', 'residual.c', 'transfer.c', 'workspace.c', 'vision_attention.c',
    'vision_forward.c', 'vision_tower.c',
    dependencies: [backend, cache, counting, numa, offload]))
