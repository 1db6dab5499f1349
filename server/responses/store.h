// The responses that later requests may name. Each holds only its own turn's items, and a reference
// to the response that it continues, so a conversation takes memory in proportion to its length.
// One that is dropped loses its id and its body at once, and its items with its last continuation.
#pragma once

#include "server/monitor/prometheus.h"

typedef struct ResponseStore ResponseStore;

enum {
    STORED_ID_BYTES = 40 // with the NUL; of a response or an item
};

typedef struct {
    char text[STORED_ID_BYTES];
} StoredId;

// Immutable once it is stored.
typedef struct StoredResponse StoredResponse;
struct StoredResponse {
    StoredId id;
    int owner;                      // the API key that made it
    const StoredResponse *previous; // or NULL. Only its `input`, `output` and `previous` are left
    Str input, output;              // packed items: see items.h
    Str body;                       // the response as it was sent
};

// `capacity` is in bytes, and 0 stores nothing. A response that is not used for `lifetime` seconds
// is dropped, unless that is 0. Any thread may call the other functions.
ResponseStore *response_store_create(size_t capacity, double lifetime);
void response_store_free(ResponseStore **store);

bool response_store_is_on(const ResponseStore *store);

// Copies a response, whose `previous` the caller has acquired. `output_ids` has an id for each item
// of the output. Drops the least recently used to make room. False if it could never fit.
bool response_store_add(ResponseStore *store, const StoredResponse *response,
                        const StoredId *output_ids);

// Finds the owner's response with this id, or with an item of output that has it. `*named` is then
// its body or that item, until it is released. NULL if there is none, with "cause; remedy" in
// `why`. Another owner's is no different from one that never was.
const StoredResponse *response_store_acquire(ResponseStore *store, int owner, Str id, Str *named,
                                             Error *why);

// Takes NULL too.
void response_store_release(ResponseStore *store, const StoredResponse **response);

// Drops a response that the caller has acquired.
void response_store_delete(ResponseStore *store, const StoredResponse *response);

void response_store_write_metrics(ResponseStore *store, MetricsPage page);
