text = declare_dependency(
  dependencies: [jinja, reply, tokenizer],
  link_with: static_library('text',
    'chat_format.c', 'chat_settings.c', 'chat_template.c', 'chat_variables.c', 'client_tags.c',
    'conversation.c', 'reasoning_budget.c', 'template_traits.c', 'tokenizer_info.c',
    dependencies: [jinja, reply, tokenizer, utf8proc]))
