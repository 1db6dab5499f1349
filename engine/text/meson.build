# Tokenizer
text = declare_dependency(
  dependencies: base,
  link_with: static_library('text',
    'tokenizer.c', 'tokenizer/added.c', 'tokenizer/bpe.c', 'tokenizer/class.c',
    'tokenizer/from_json.c', 'tokenizer/named_tokens.c', 'tokenizer/nfc.c', 'tokenizer/split.c',
    'tokenizer/vocabulary.c',
    dependencies: [model_files, dependency('libpcre2-8'), utf8proc, xxhash]))


# Chat template
chat_template = declare_dependency(
  dependencies: base,
  link_with: static_library('chat_template',
    'chat_template.c', 'jinja/access.c', 'jinja/builtins.c', 'jinja/collections.c',
    'jinja/evaluate.c', 'jinja/filters.c', 'jinja/format.c', 'jinja/lexer.c', 'jinja/methods.c',
    'jinja/operators.c', 'jinja/parse_expression.c', 'jinja/parse_statement.c', 'jinja/print.c',
    'jinja/run.c', 'jinja/sequence_filters.c', 'jinja/tests.c', 'jinja/text.c', 'jinja/value.c',
    dependencies: [model_files, utf8proc, xxhash]))

# Replies
reply_text = declare_dependency(
  dependencies: base,
  link_with: static_library('reply_text',
    'reply_text.c', 'reply_parser.c', 'tool_syntax.c', 'reply/argument.c', 'reply/json_call.c',
    'reply/json_copy.c', 'reply/lookahead.c', 'reply/markup.c', 'reply/pieces.c',
    'reply/quotation.c', 'reply/reasoning.c', 'reply/scanner.c', 'reply/schema.c',
    'reply/sending.c', 'reply/tool_call.c', 'reply/xml_call.c', 'reply/xml_value.c',
    dependencies: base))

chat_needs = [chat_template, reply_text, text]
chat_format = declare_dependency(
  dependencies: chat_needs,
  link_with: static_library('chat_format', 'chat_format.c', 'chat_settings.c', 'client_tags.c',
    'conversation.c', 'template_traits.c', 'tokenizer_info.c',
    dependencies: chat_needs))
