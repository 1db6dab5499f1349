// Requests to the Hub: redirects, the token, retries that resume, and what a failure means.
#pragma once

#include "engine/base/str.h"
#include "engine/files/hub/settings.h"

#define HUB_GATED_REMEDY                                                                           \
    "accept its terms on its Hub page, and set HF_TOKEN to a token of that account"

typedef struct HubHttp HubHttp;

typedef struct {
    const char *path; // what follows the endpoint, percent-encoded
    long timeout_seconds;
    int retries; // in a row, without getting further

    // With a `size`, the body must be that long, and a request asks only for what follows the
    // first `have` bytes. Without, each attempt starts at 0.
    uint64_t size, have;

    // If set, a request asks for no more than up to here. `receive` may move it, and the answer of
    // a server that ignores ranges is read as far as it then says.
    const uint64_t *end;

    // If set, this is a HEAD request, and any answer that has the header is a success.
    const char *wanted_header;

    // Takes the body piece by piece. `offset` never skips ahead, but it can go back.
    Status (*receive)(void *context, uint64_t offset, Str piece, Error *error);
    void *context;
} HubRequest;

// `settings` must outlive it.
HubHttp *hub_http_open(const HubSettings *settings);
void hub_http_close(HubHttp **http);

// An answer of 401, 403 or 404 from the Hub itself is STATUS_REFUSED. If it refuses the token, the
// request is made again without.
Status hub_http_request(HubHttp *http, const HubRequest *request, Error *error);

// A header of the last response, or "". Valid until the next call.
const char *hub_http_header(HubHttp *http, const char *name);

// As hub_http_header, but of the first response that has it, on the way through the redirects.
const char *hub_http_first_header(HubHttp *http, const char *name);

void hub_http_append_encoded(Buffer *url, const char *text, bool keep_slashes);
