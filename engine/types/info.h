// What an open engine says of itself and its model.
#pragma once

#include "engine/base/str.h"
#include "engine/types/sampling.h"

typedef struct {
    int vocab_size;  // valid token ids are below this
    int token_count; // and those that are ever generated, below this
    int max_model_len;
    int max_new_tokens;        // caps every reply
    int max_num_seqs;          // in all replicas together
    size_t request_bytes;      // the limit for a MemoryBudget, which the caches leave room for
    size_t store_bytes;        // and for stored responses
    bool has_tokenizer;        // dummy weights and GGUF files may lack one: then there is no text
    bool splits_reasoning;     // the model thinks, and the reasoning parser is not "none"
    bool prefers_compact_json; // what a form's is_compact is unless its client chooses
    int most_drafts;           // 0 without speculation
    bool caches_prefixes;
    bool takes_images;
    bool approximates; // what a request's may_approximate is unless its client chooses
    Sampling sampling; // the model's defaults
    const Token *eos;  // the tokens that end a reply
    int eos_count;
    Str placement; // a JSON object: the strategy, the kernels, and what each node holds
} EngineInfo;
