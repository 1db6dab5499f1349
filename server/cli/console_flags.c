// The flags of `generate` and `chat` that are not the engine's.
#include <limits.h>

#include "server/cli/options.h"

static const Flag generate[] = {
    FLAG("--prompt", "TEXT", FLAG_TEXT, prompt, "the text to continue"),
    FLAG("--chat", "", FLAG_SWITCH, chat, "answer the prompt as a user's message instead"),
    FLAG("--image", "FILE...", FLAG_WORDS, images,
         "show these files or URLs first; implies --chat"),
};

static const Flag chat[] = {
    FLAG("--history", "", FLAG_SWITCH, history,
         "keep what is typed in a private file; --no-history does not", .preset = "on"),
};

static const Flag reply[] = {
    FLAG("--system-prompt", "TEXT", FLAG_TEXT, system_prompt, "a chat's system message"),
    FLAG("--chat-template-kwargs", "JSON", FLAG_JSON, chat_template_kwargs,
         "variables for the chat template"),
    FLAG("--max-tokens", "N", FLAG_INT, max_tokens, "the longest reply", 1, INT_MAX,
         .otherwise =
             "the rest of the context, but " NUMBER_TEXT(PLAIN_MAX_TOKENS) " for plain text"),
    FLAG("--temperature", "X", FLAG_FLOAT, sampling.temperature, "0 is greedy"),
    FLAG("--top-k", "N", FLAG_INT, sampling.top_k, "sample from the N best tokens; 0 is off", -1,
         INT_MAX),
    FLAG("--top-p", "X", FLAG_FLOAT, sampling.top_p, "sample from this much probability"),
    FLAG("--min-p", "X", FLAG_FLOAT, sampling.min_p, "drop tokens below this share of the best"),
    FLAG("--presence-penalty", "X", FLAG_FLOAT, sampling.presence_penalty,
         "for a token that the reply has used"),
    FLAG("--frequency-penalty", "X", FLAG_FLOAT, sampling.frequency_penalty,
         "for each time that the reply has used it"),
    FLAG("--repetition-penalty", "X", FLAG_FLOAT, sampling.repetition_penalty,
         "for a token of the prompt or the reply; 1 is off"),
    FLAG("--seed", "N", FLAG_INT, seed, "makes sampling repeatable", 0, INT_MAX, GIVEN(has_seed)),
    FLAG("--stop", "TEXT...", FLAG_WORDS, stop, "end the reply before any of these"),
    FLAG("--ignore-eos", "", FLAG_SWITCH, ignore_eos, "go on past the end-of-text token"),
};

const FlagGroup generate_flags = {"Prompt", generate, COUNT_OF(generate)};
const FlagGroup chat_flags = {"Terminal", chat, COUNT_OF(chat)};
const FlagGroup reply_flags = {"Reply (sampling defaults are the model's)", reply, COUNT_OF(reply)};
