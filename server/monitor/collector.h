// The connection to an OpenTelemetry collector, by gRPC or by HTTP. For one thread at a time.
#pragma once

#include <curl/curl.h>

#include "engine/base/str.h"

// It must not move once it is open.
typedef struct {
    CURL *curl;
    struct curl_slist *headers;
    bool is_grpc;
    char *origin;            // the endpoint with no password, path or query, for the log
    int grpc_status;         // of the last call, or -1
    _Atomic double deadline; // any thread may set it, to cut calls short; 0 is none
} Collector;

// Checks the endpoint and the variables, and connects to nothing. Close it even on failure.
Status collector_open(Collector *collector, const char *endpoint, Error *error);
void collector_close(Collector *collector);

// Sends an ExportTraceServiceRequest. STATUS_BUSY is worth another try.
Status collector_send(Collector *collector, Str request, Error *error);
