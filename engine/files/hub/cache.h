// One model's part of the Hugging Face cache, which huggingface_hub may be using at the same time:
//
//     models--OWNER--NAME/blobs/ETAG               a file's contents
//     models--OWNER--NAME/blobs/ETAG.incomplete    those so far
//     models--OWNER--NAME/snapshots/COMMIT/PATH    a relative link to a blob
//     models--OWNER--NAME/refs/REVISION            the commit that a branch or tag last named
//     models--OWNER--NAME/.no_exist/COMMIT/PATH    marks a file that the commit does not have
//     models--OWNER--NAME/.tessera/REVISION/       the records of snapshot.h
//     models--OWNER--NAME/.tessera/.headers/       the previews of preview.h
//     .locks/models--OWNER--NAME/ETAG.lock         held, by flock, while writing a blob
//
// Callers have checked every commit, etag, path and revision.
#pragma once

#include "engine/files/hub/listing.h"

typedef struct {
    char *folder, *locks;
} HubCache;

// Touches nothing on disk.
HubCache hub_cache_locate(const char *root, const char *repo);
void hub_cache_free(HubCache *cache);

// The caller frees these paths.
char *hub_cache_ref(const HubCache *cache, const char *revision);
typedef char *HubFolder(const HubCache *cache, const char *commit);
HubFolder hub_cache_snapshot, hub_cache_preview;
char *hub_cache_blob(const HubCache *cache, const HubFile *file);
char *hub_cache_partial_blob(const HubCache *cache, const HubFile *file);

// `path` is in the cache's folder. Readers see the old contents or the new.
Status hub_cache_write(const HubCache *cache, const char *path, Str contents, Error *error);

// `path` is a ref, or another file in the cache's folder that holds a commit.
bool hub_cache_read_commit(const char *path, char commit[static HUB_SHA1_DIGITS + 1]);
Status hub_cache_write_commit(const HubCache *cache, const char *path, const char *commit,
                              Error *error);

bool hub_cache_has_ref_to(const HubCache *cache, const char *commit);

// Whether huggingface_hub has found that the commit has no such file.
bool hub_cache_knows_absent(const HubCache *cache, const char *commit, const char *path);

// These go by size. The hash is checked only before a blob gets its name.
bool hub_cache_has_file(const HubCache *cache, const char *commit, const HubFile *file);
bool hub_cache_has_blob(const HubCache *cache, const HubFile *file);
uint64_t hub_cache_missing_bytes(const HubCache *cache, const HubFile *file);

// Makes the folder for blobs, and checks that its disk has room.
Status hub_cache_make_room(const HubCache *cache, uint64_t bytes, Error *error);

// Waits for the file's lock. Closing `*descriptor` releases it, as does the end of the process.
Status hub_cache_lock(const HubCache *cache, const HubFile *file, int *descriptor, Error *error);

// Puts the file's blob in a snapshot. The caller holds the lock.
Status hub_cache_link(const HubCache *cache, const char *commit, const HubFile *file, Error *error);

// Reports errno, after a failure to write `path`.
Status hub_cache_write_failed(const char *path, Error *error);
