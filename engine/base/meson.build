base_needs = [utf8proc, libm, threads]
base = declare_dependency(
  include_directories: top,
  dependencies: [libm, threads],
  link_with: static_library('base',
    'account.c', 'background.c', 'base64.c', 'choice.c', 'file.c', 'interrupt.c', 'json_parse.c',
    'json_tree.c', 'json_write.c', 'log.c', 'memory.c', 'path.c', 'redact.c', 'status.c', 'str.c',
    'utf8.c',
    include_directories: top, dependencies: base_needs))
