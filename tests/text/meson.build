# Tokenizer
executable('tokenize', 'tokenize.c', dependencies: text)


# Chat template
