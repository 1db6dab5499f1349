// Which snapshot in the cache stands for a revision. Its ref is not enough to go by: a snapshot
// holds only what someone asked for, and huggingface_hub moves a ref with the first file.
#pragma once

#include "engine/files/hub/cache.h"
#include "engine/files/hub/name.h"

#define HUB_CONFIG_NAME "config.json"
#define HUB_TOKENIZER_NAME "tokenizer.json"

// What is fetched besides the weights, if the model has it.
enum {
    HUB_SMALL_FILE_COUNT = 13
};
extern const char *const hub_small_files[HUB_SMALL_FILE_COUNT];

// Each level includes those before it.
typedef enum {
    HAS_NOTHING,
    HAS_CONFIG,
    HAS_WEIGHTS,
    HAS_ALL, // a tokenizer too; and GGUF, which has its own, if that was asked for
} Completeness;

// A zeroed Snapshot is none.
typedef struct {
    char commit[HUB_SHA1_DIGITS + 1];
    char *folder;
    char *gguf; // the first part, relative to `folder`; NULL for transformers' layout
    Completeness completeness;
    Error lack; // below HAS_WEIGHTS: a cause, with no remedy
} Snapshot;

void snapshot_free(Snapshot *snapshot);

// A model as the user named it.
typedef struct {
    HubId id;
    char *revision;
    HubCache cache;
} RequestedModel;

// The one that last loaded. Failing that, the fullest of those that the revision may have named.
Snapshot snapshot_last_good(const RequestedModel *requested);

// The one to use without the Hub: the ref's if it is whole, and otherwise the last good one.
Snapshot snapshot_choose(const RequestedModel *requested);

// The preview (preview.h) of `chosen`'s commit, or if that holds nothing, of the commit that was
// last listed. It holds the weights if it has their headers.
Snapshot snapshot_preview(const RequestedModel *requested, const Snapshot *chosen);

// Whether its GGUF model has a vision projector.
bool snapshot_has_mmproj(const Snapshot *snapshot);

// These two keep the records that those go by. A cache that is read-only does without.
void snapshot_mark_listed(const RequestedModel *requested, const char *commit);
void snapshot_mark_loaded(const RequestedModel *requested, const char *commit);
