// How a checkpoint asks to be sampled: generation_config.json, and the flags that change it.
#pragma once

#include "engine/base/json.h"
#include "engine/load/config/family.h"
#include "engine/types/sampling.h"

enum {
    MAX_VOCABULARY = 1 << 22, // far above any real model's
    MAX_EOS_TOKENS = 16,
    MAX_BANNED_TOKENS = 4096,
    MAX_STOP_STRINGS = 16,
    MAX_STOP_STRING_BYTES = 128,
};

// Phrases that no reply may hold, each followed by -1.
typedef struct {
    Token ids[MAX_BANNED_TOKENS];
    int count;
} Phrases;

typedef struct {
    Sampling sampling;
    int max_new_tokens; // INT32_MAX if there is no limit
    Token eos[MAX_EOS_TOKENS];
    int eos_count;
    Phrases suppressed, bad_words;
    char stop_strings[MAX_STOP_STRINGS][MAX_STOP_STRING_BYTES]; // for requests that have none
    int stop_string_count;

    // Until generation_customize, which may still undo them.
    bool is_greedy;
    uint32_t unsupported; // a bit for each such key that is set
} GenerationConfig;

// `config` is config.json, which has end-of-text tokens too, and stands in for a missing file.
Status generation_read(const char *model, const Json *config, const Family *family,
                       GenerationConfig *generation, Error *error);

// Applies --generation-config and --override-generation-config, either of which may be NULL, and
// refuses what is then set and not implemented. The model's end-of-text tokens stay.
Status generation_customize(GenerationConfig *generation, const char *source, const Json *overrides,
                            Error *error);

// Passes over a negative id, one that is there already, and any past the limit.
void generation_add_eos(GenerationConfig *generation, Token id);
