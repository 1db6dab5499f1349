jinja = declare_dependency(
  dependencies: base,
  link_with: static_library('jinja',
    'access.c', 'builtins.c', 'collections.c', 'evaluate.c', 'filters.c', 'format.c', 'lexer.c',
    'methods.c', 'operators.c', 'parse_expression.c', 'parse_statement.c', 'print.c', 'run.c',
    'sequence_filters.c', 'tests.c', 'text.c', 'value.c',
    dependencies: [base, utf8proc, xxhash]))
