# Tokenizer
test('tokenizer', executable('test_tokenizer', 'test_tokenizer.c', dependencies: [unit, tokenizer]),
  kwargs: unit_options)
executable('tokenize', 'tokenize.c', dependencies: tokenizer)


# Chat template
executable('render_chat', 'render_chat.c', dependencies: text)
test('chat_template',
  executable('test_chat_template', 'test_chat_template.c', dependencies: [unit, text]),
  kwargs: unit_options)

test('reply_text',
  executable('test_reply_text', 'test_reply_text.c', dependencies: [unit, reply]),
  kwargs: unit_options)
foreach name : ['reply_parser', 'json_calls', 'quotations', 'random_replies']
  test(name,
    executable('test_' + name, 'test_' + name + '.c', 'scripted_reply.c',
      dependencies: [unit, reply]),
    kwargs: unit_options)
endforeach
executable('scripted_tessera', 'scripted_model.c', '../../server/main.c',
  link_args: '-Wl,--wrap=sampler_choose', dependencies: server)
