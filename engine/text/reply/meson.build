reply = declare_dependency(
  dependencies: base,
  link_with: static_library('reply',
    'argument.c', 'json_call.c', 'json_copy.c', 'lookahead.c', 'markup.c', 'pieces.c',
    'quotation.c', 'reasoning.c', 'reply_parser.c', 'reply_text.c', 'scanner.c', 'schema.c',
    'sending.c', 'tool_call.c', 'tool_syntax.c', 'xml_call.c', 'xml_value.c',
    dependencies: base))
