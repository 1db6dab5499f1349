model = declare_dependency(
  dependencies: [backend, cache, numa],
  link_with: static_library('model',
    'attend.c', 'attention.c', 'delta.c', 'drafts.c', 'ffn.c', 'forward.c', 'model.c', 'multiply.c',
    'onednn_prefill.c', 'replica.c', 'residual.c', 'transfer.c', 'workspace.c',
    dependencies: [backend, cache, numa]))
