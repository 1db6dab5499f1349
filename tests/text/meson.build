test('tokenizer', executable('test_tokenizer', 'test_tokenizer.c', dependencies: [unit, tokenizer]),
  kwargs: unit_options)
executable('tokenize', 'tokenize.c', dependencies: tokenizer)

executable('render_chat', 'render_chat.c', dependencies: text)
test('chat_template',
  executable('test_chat_template', 'test_chat_template.c', dependencies: [unit, text]),
  kwargs: unit_options)

scripted_reply = declare_dependency(
  dependencies: reply,
  link_with: static_library('scripted_reply', 'scripted_reply.c', dependencies: reply))
foreach name : ['json_calls', 'quotations', 'random_replies', 'reply_parser', 'reply_text']
  test(name,
    executable('test_' + name, 'test_' + name + '.c', dependencies: [unit, scripted_reply]),
    kwargs: unit_options)
endforeach
executable('scripted_tessera', 'scripted_model.c', '../../server/main.c',
  link_args: '-Wl,--wrap=sampler_choose', dependencies: server)
