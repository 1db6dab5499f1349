// Gets the bytes that a client's URL stands for, without letting the client reach what only this
// machine can.
#pragma once

#include "engine/base/str.h"

typedef struct {
    size_t most_bytes;
    double seconds; // for the whole transfer, with its redirects

    // With none, any host at a public address may be asked. Otherwise only these, at any address.
    Words hosts;

    // Called as bytes arrive, and at least once a second. A failure ends the transfer.
    Status (*may_go_on)(void *context, Error *error);
    void *context;
} FetchPolicy;

// `url` is a data: URL in base64, or an http or https one. `body` is claimed from the thread's
// budget; free it even on failure.
Status fetch_url(Str url, const FetchPolicy *policy, Buffer *body, Error *error);
