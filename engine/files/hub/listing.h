// What the Hub says a revision of a model holds.
#pragma once

#include "engine/base/memory.h"
#include "engine/files/hub/http.h"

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
    const char *revision;             // what to ask the Hub for: as a rule, `commit` itself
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

// The commit that the Hub's API gives for the revision, and only the paths of its files. Free
// `outline` even on failure.
Status hub_outline_fetch(const HubQuery *query, HubListing *outline, Error *error);

// Lists the commit that `file` is served from, as transformers finds it: a caching mirror's API may
// name another, which it cannot list or serve. Failing that, lists the outline's, and then the
// revision by its name. Free `listing` even on failure, and do not move it.
Status hub_listing_fetch(const HubQuery *query, const HubListing *outline, const char *file,
                         HubListing *listing, Error *error);
void hub_listing_free(HubListing *listing);

// NULL if there is no such file.
const HubFile *hub_listing_find(const HubListing *listing, const char *path);

// Whether `text` is exactly `digits` lower-case hexadecimal digits.
bool hub_is_hash(const char *text, size_t digits);
