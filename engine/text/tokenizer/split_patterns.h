// The patterns by which published tokenizers cut text, for files that only name theirs.
#pragma once

// They differ in what counts as a letter, and in how digits are grouped.
#define WORDS_PATTERN(letters, digits)                                                             \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?[" letters "]+|" digits "| ?[^\\s" letters \
    "\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

#define QWEN2_PATTERN WORDS_PATTERN("\\p{L}", "\\p{N}")
#define QWEN35_PATTERN WORDS_PATTERN("\\p{L}\\p{M}", "\\p{N}")
#define LLAMA3_PATTERN WORDS_PATTERN("\\p{L}", "\\p{N}{1,3}")

// What ByteLevel splits with when "use_regex" is on.
#define GPT2_PATTERN                                                                               \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
