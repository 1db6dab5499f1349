// What --reasoning-parser, --reasoning-config and --structured-outputs-config ask for.
#pragma once

#include "engine/base/choice.h"
#include "engine/types/options.h"

extern const OptionChoice reasoning_parsers[];

typedef struct {
    bool splits_reasoning;
    Buffer transition; // the words that lead from a thinking budget's end to </think>
    bool prefers_compact_json;
} ChatSettings;

// The caller frees `transition`, even on failure. A key that cannot be honoured is refused.
Status chat_settings_read(const EngineOptions *options, ChatSettings *settings, Error *error);
