// Work that may fail, on a thread of its own.
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "engine/base/status.h"

// A zeroed Background has ended well. It must not move while it runs.
typedef struct {
    Status (*work)(void *context, Error *error);
    void *context;
    pthread_t thread;
    bool is_running;
    _Atomic Status status; // any thread may look; STATUS_OK until it has failed
    Error error;
} Background;

// If no thread can be had, the work is done before this returns.
void background_start(Background *background, Status (*work)(void *, Error *), void *context);

// Waits for the end, and gives the outcome. It may be called again.
Status background_finish(Background *background, Error *error);
