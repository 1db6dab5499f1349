# Tokenizer
text = declare_dependency(
  dependencies: base,
  link_with: static_library('text',
    'tokenizer.c', 'tokenizer/added.c', 'tokenizer/bpe.c', 'tokenizer/from_json.c',
    'tokenizer/nfc.c', 'tokenizer/split.c', 'tokenizer/vocabulary.c',
    dependencies: [base, dependency('libpcre2-8'), utf8proc, xxhash]))


# Chat template
