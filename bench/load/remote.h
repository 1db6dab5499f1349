// Runs a trial on an OpenAI-compatible server.
#pragma once

#include "bench/load/trial.h"

// A zeroed Remote may be closed.
typedef struct {
    char *root;  // the URL without /v1
    char *shown; // and without a user and a password
    char *model;
    const char *key; // borrowed; it may be NULL
    bool is_loopback;
} Remote;

// Only checks the URL's form. Call remote_close even if this fails.
Status remote_open(Remote *remote, const char *url, const char *key, Error *error);
void remote_close(Remote *remote);

// Whether /health says so.
bool remote_is_ready(const Remote *remote);

// Asks for the server's models. With no `name`, it takes the first.
Status remote_choose_model(Remote *remote, const char *name, Error *error);

// Appends the tokens that /tokenize gives, with no special tokens around them.
Status remote_tokenize(const Remote *remote, Str text, TokenList *tokens, Error *error);

Status remote_run(const Remote *remote, Trial *trial, Error *error);
