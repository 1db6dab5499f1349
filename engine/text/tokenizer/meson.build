tokenizer = declare_dependency(
  dependencies: model_files,
  link_with: static_library('tokenizer',
    'added.c', 'bpe.c', 'class.c', 'config.c', 'from_gguf.c', 'from_json.c', 'nfc.c',
    'split.c', 'tokenizer.c', 'vocabulary.c',
    dependencies: [model_files, dependency('libpcre2-8'), utf8proc, xxhash]))
