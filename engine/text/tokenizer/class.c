#include "engine/text/tokenizer/class.h"

#include "engine/text/tokenizer/split_patterns.h"

Str tokenizer_class_pattern(const Json *model, const Json *config) {
    const Str type = json_get_string(model, "model_type");
    const Json *named = json_get(config, "tokenizer_class");
    const Str name = json_string(named ? named : json_get(model, "tokenizer_class"));
    // Qwen3.5's own checkpoints name Qwen2's class, so there the name counts for nothing.
    if (str_starts_with(type, STR("qwen3_5")))
        return STR(QWEN35_PATTERN);
    if (str_is(type, "granitemoe"))
        return STR("");
    if (str_starts_with(name, STR("Qwen3_5Tokenizer")))
        return STR(QWEN35_PATTERN);
    if (name.size > 0 ? !str_starts_with(name, STR("Qwen2Tokenizer"))
                      : !str_starts_with(type, STR("qwen3")))
        return STR("");
    const Str stated = json_get_string(config, "pretokenize_regex");
    return stated.size > 0 ? stated : STR(QWEN2_PATTERN);
}
