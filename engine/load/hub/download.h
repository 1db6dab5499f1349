// Brings files from the Hub into a snapshot. A file appears there only when it is whole and its
// hash is right; a download that is cut off resumes in a later run.
#pragma once

#include "engine/load/hub/cache.h"

typedef struct {
    HubHttp *http;
    const HubCache *cache;
    const HubListing *listing;
    const char *repo;
    long timeout_seconds;
} HubSource;

// Skips what the snapshot has. Every path must stay inside it; one that is not listed is an error.
Status hub_download(const HubSource *source, const char *const *paths, size_t count, Error *error);

// NULL unless hub_download would have to fetch the file, and could.
const HubFile *hub_file_to_fetch(const HubSource *source, const char *path);

// Reads a part of a file straight from the Hub. No hash covers that, so it is for refusing the
// file, and never for loading it.
Status hub_read(const HubSource *source, const HubFile *file, uint64_t offset, size_t size,
                void *out, Error *error);
