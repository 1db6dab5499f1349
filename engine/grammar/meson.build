grammar = declare_dependency(
  dependencies: [reply, tokenizer],
  link_with: static_library('grammar',
    'arrays.c', 'calls.c', 'characters.c', 'constraint.c', 'derive.c', 'grammar.c', 'keywords.c',
    'lexicon.c', 'matcher.c', 'numbers.c', 'objects.c', 'parameters.c', 'pattern.c', 'schema.c',
    'strings.c', 'terms.c',
    dependencies: [reply, tokenizer, utf8proc]))
