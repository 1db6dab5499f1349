# Tokenizer
executable('tokenize', 'tokenize.c', dependencies: text)


# Chat template
executable('render_chat', 'render_chat.c', dependencies: chat_template)
