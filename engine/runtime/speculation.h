// --speculative-config.
#pragma once

#include "engine/base/json.h"

typedef enum {
    DRAFT_NONE,
    DRAFT_MTP,
    DRAFT_NGRAM,
} DraftMethod;

typedef struct {
    DraftMethod method;
    int depth;                         // at most
    bool is_fixed;                     // that many whether they pay or not
    int shortest_match, longest_match; // for DRAFT_NGRAM, in tokens
    int draft_vocabulary;              // for DRAFT_MTP; see ModelConfig
} Speculation;

// `config` may be NULL. `served` is the model as the user named it.
Status speculation_read(const Json *config, const char *served, Speculation *speculation,
                        Error *error);
