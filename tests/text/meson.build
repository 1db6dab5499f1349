# Tokenizer


# Chat template
