// What the files that implement engine.h share.
#pragma once

#include "engine/engine.h"
#include "engine/generate/generator.h"
#include "engine/text/chat_format.h"

struct Engine {
    EngineInfo info;
    Tokenizer *tokenizer; // only dummy weights and a GGUF file may lack one
    ChatFormat chat;
    ConstraintPool constraints;
    Buffer tokenizer_info;
    Runtime runtime;
    Disk *disk;                       // or NULL
    Generator *generators[MAX_TEAMS]; // one for each replica
    int generator_count;
    pthread_mutex_t routing; // so that requests that come together see one another
};

Status engine_need_tokenizer(const Engine *engine, Error *error);

// A token's bytes, or none if it is special and those are skipped.
Str engine_visible_bytes(const Engine *engine, Token id, bool skip_special_tokens);
