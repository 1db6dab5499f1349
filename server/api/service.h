// What all calls share: the model, the options, and what is counted across them.
#pragma once

#include <stdatomic.h>

#include "engine/base/account.h"
#include "engine/base/log.h"
#include "server/api/access.h"
#include "server/monitor/http_metrics.h"
#include "server/monitor/metrics.h"
#include "server/monitor/tracer.h"

// A set of the names under which reasoning is sent.
typedef enum {
    FIELD_REASONING = 1 << 0,
    FIELD_REASONING_CONTENT = 1 << 1,
} ReasoningField;

typedef struct {
    Engine *engine;
    const char *source;       // the folder or Hub id
    const char *const *names; // what clients may call it; responses use the first
    size_t name_count;
    int64_t created;           // Unix time
    unsigned reasoning_fields; // a set of ReasoningField
} ServedModel;

typedef struct {
    bool no_access_log;
    LogLevel access_level; // a call's line needs this too
    Words quiet_paths;
    bool prompts, outputs;
    int max_characters; // of each; -1 is no limit
} LogOptions;

typedef enum {
    CONTENT_FORMAT_OPENAI,
    CONTENT_FORMAT_STRING, // a line break comes between a message's texts
} ContentFormat;

typedef struct {
    AccessOptions access;
    const char *root_path; // a prefix that paths may have, or NULL
    int max_requests;      // that run the model or wait for it
    int max_logprobs;      // alternatives for a token; -1 is no limit
    float queue_timeout;   // seconds; 0 waits without end
    ContentFormat content_format;
    uint64_t seed; // of the requests that have none
    bool has_seed;
    float store_ttl; // of stored responses, in seconds; 0 is no limit
    bool force_include_usage, tokens_as_ids;
    LogOptions log;
    const char *traces_endpoint; // or NULL
} ServiceOptions;

typedef enum {
    SERVICE_LOADING,
    SERVICE_READY,
    SERVICE_DRAINING, // what has begun goes on, and nothing else begins
    SERVICE_STOPPING,
} ServicePhase;

// It outlives the HTTP server.
typedef struct {
    ServiceOptions options;
    Access access;
    Metrics metrics;
    HttpMetrics http_metrics;
    Tracer *tracer;                  // or NULL
    MemoryBudget budget;             // of all that calls allocate; its limit is set with the model
    struct ResponseStore *responses; // beside that budget; made with the model
    _Atomic(ServicePhase) phase;
    atomic_int calls;             // being answered
    atomic_int uploads;           // those of them that have a body
    atomic_int requests;          // those of them that run the model
    _Atomic uint64_t seeds_drawn; // from options.seed
    ServedModel model;            // set once, before the phase is READY
} Service;
