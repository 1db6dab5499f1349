// What the Hub says a revision of a model holds.
#pragma once

#include "engine/base/memory.h"
#include "engine/load/hub/http.h"

enum {
    HUB_SHA1_DIGITS = 40,
    HUB_SHA256_DIGITS = 64,
};

// As the server gave it: check a field before it becomes part of a path.
typedef struct {
    const char *path;
    const char *etag; // the SHA-256 of a large file, or git's SHA-1 of a small one
    uint64_t size;
} HubFile;

typedef struct {
    char commit[HUB_SHA1_DIGITS + 1]; // checked
    HubFile *files;
    size_t count, capacity;
    Arena strings;
} HubListing;

typedef struct {
    HubHttp *http;
    const char *repo, *revision;
    long timeout_seconds;
    int retries;
} HubQuery;

// Free `listing` even on failure.
Status hub_listing_fetch(const HubQuery *query, HubListing *listing, Error *error);
void hub_listing_free(HubListing *listing);

// NULL if there is no such file.
const HubFile *hub_listing_find(const HubListing *listing, const char *path);

// Whether `text` is exactly `digits` lower-case hexadecimal digits.
bool hub_is_hash(const char *text, size_t digits);
