// The API as a whole: it routes requests to one model, and sheds those that it cannot take.
#pragma once

#include <stdatomic.h>

#include "engine/engine.h"
#include "server/http/http.h"

typedef struct {
    Engine *engine;
    const char *source;       // the folder or Hub id
    const char *const *names; // what clients may call it; responses use the first
    size_t name_count;
    int64_t created;           // Unix time
    unsigned reasoning_fields; // a set of ReasoningField
} ServedModel;

typedef enum {
    SERVICE_LOADING,
    SERVICE_READY,
    SERVICE_STOPPING,
} ServicePhase;

// A zeroed Service is loading, and answers 503. It outlives the HTTP server.
typedef struct {
    _Atomic(ServicePhase) phase;
    atomic_int calls;  // being answered
    ServedModel model; // set once, before the phase is READY
} Service;

HttpHandlers service_handlers(Service *service);

// Borrows all that `model` points to, until the HTTP server is closed.
void service_start(Service *service, ServedModel model);

// Ends the calls in progress, and gives them a moment to tell their clients.
void service_stop(Service *service);
