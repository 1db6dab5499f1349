// Brings files from the Hub into a snapshot. A file appears there only when it is whole and its
// hash is right; a download that is cut off resumes in a later run.
#pragma once

#include "engine/files/hub/cache.h"

typedef struct {
    HubHttp *http;
    const HubCache *cache;
    const HubListing *listing;
    const char *repo;
    long timeout_seconds;
} HubSource;

// Skips what the snapshot has. Every path must stay inside it; one that is not listed is an error.
Status hub_download(const HubSource *source, const char *const *paths, size_t count, Error *error);

// Fails as hub_download would, if the disk lacks room for the files.
Status hub_check_room(const HubSource *source, const char *const *paths, size_t count,
                      Error *error);

// Fails as hub_download would, if the listing does not offer the file.
Status hub_find_file(const HubSource *source, const char *path, const HubFile **file, Error *error);

// Whether hub_download would have nothing to fetch.
bool hub_is_cached(const HubSource *source, const char *path);

// Fills in what all requests for `file` share. No hash is checked.
Status hub_request_file(const HubSource *source, const HubFile *file, HubRequest request,
                        Error *error);
