// Decides what a model's name means, which of its files are needed, and when the cache will do.
#include "engine/load/hub.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "engine/base/file.h"
#include "engine/base/log.h"
#include "engine/base/sizes.h"
#include "engine/load/hub/download.h"
#include "engine/load/safetensors_index.h"

#define CONFIG_NAME "config.json"

enum {
    MAX_ID_PART = 96,
    QUERY_RETRIES = 2,
};

// Each is fetched if the model has it.
static const char *const small_files[] = {
    CONFIG_NAME,
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "preprocessor_config.json",
    "video_preprocessor_config.json",
    "processor_config.json",
};

typedef struct {
    const char *repo, *revision;
    bool with_weights;
    HubSettings settings;
    HubCache cache;
} Wanted;

static bool is_id_part(Str part) {
    for (size_t i = 0; i < part.size; i++) {
        const bool inner = i > 0 && i + 1 < part.size;
        const char letter = part.data[i];
        if (!isalnum((uint8_t)letter) && letter != '_' && !(inner && strchr("-.", letter)))
            return false;
    }
    return part.size > 0 && part.size <= MAX_ID_PART;
}

// NAME or OWNER/NAME.
static bool is_hub_id(const char *text) {
    const char *slash = strchr(text, '/');
    return !strstr(text, "--") && !strstr(text, "..") &&
           (!slash || is_id_part((Str){text, (size_t)(slash - text)})) &&
           is_id_part(str_from(slash ? slash + 1 : text));
}

static bool snapshot_has(const char *snapshot, const char *name) {
    char *path = mem_format("%s/%s", snapshot, name);
    const bool found = file_exists(path);
    free(path);
    return found;
}

// A snapshot holds only what someone asked for, and may have been cut off.
static Status check_snapshot(const Wanted *wanted, const char *snapshot, Error *error) {
    SafetensorsIndex index = {0};
    const char *missing = snapshot_has(snapshot, CONFIG_NAME) ? NULL : CONFIG_NAME;
    if (!missing && wanted->with_weights) {
        if (snapshot_has(snapshot, SAFETENSORS_INDEX_NAME))
            TRY(safetensors_index_read(snapshot, &index, error));
        else if (!snapshot_has(snapshot, SAFETENSORS_SINGLE_NAME))
            missing = "the weights";
    }
    for (size_t i = 0; i < index.shard_count && !missing; i++)
        if (!snapshot_has(snapshot, index.shards[i]))
            missing = index.shards[i];
    if (missing)
        error_set(error, "the cached copy lacks %.160s", missing);
    safetensors_index_free(&index);
    return missing ? STATUS_NOT_FOUND : STATUS_OK;
}

// STATUS_NOT_FOUND comes with a cause but no remedy.
static Status find_cached(const Wanted *wanted, char **folder, Error *error) {
    char commit[HUB_SHA1_DIGITS + 1];
    if (!hub_cache_read_ref(&wanted->cache, wanted->revision, commit))
        return FAIL(error, STATUS_NOT_FOUND, "revision %.100s is not in the cache at %s",
                    wanted->revision, wanted->settings.cache);
    char *snapshot = hub_cache_snapshot(&wanted->cache, commit);
    const Status status = check_snapshot(wanted, snapshot, error);
    if (status == STATUS_OK)
        *folder = snapshot;
    else
        free(snapshot);
    return status;
}

static Status download_files(const HubSource *source, bool with_weights, const char *snapshot,
                             Error *error) {
    const HubListing *listing = source->listing;
    const bool sharded = hub_listing_find(listing, SAFETENSORS_INDEX_NAME);
    if (!hub_listing_find(listing, CONFIG_NAME))
        return FAIL(error, STATUS_UNSUPPORTED,
                    "the repository has no " CONFIG_NAME "; choose a model in transformers format");
    if (with_weights && !sharded && !hub_listing_find(listing, SAFETENSORS_SINGLE_NAME))
        return FAIL(error, STATUS_UNSUPPORTED,
                    "the repository has no weights in safetensors format; choose one that has");

    const char *paths[COUNT_OF(small_files) + 1];
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(small_files); i++)
        if (hub_listing_find(listing, small_files[i]))
            paths[count++] = small_files[i];
    if (with_weights)
        paths[count++] = sharded ? SAFETENSORS_INDEX_NAME : SAFETENSORS_SINGLE_NAME;
    TRY(hub_download(source, paths, count, error));
    if (!with_weights || !sharded)
        return STATUS_OK;

    SafetensorsIndex index;
    TRY(safetensors_index_read(snapshot, &index, error));
    const Status status = hub_download(source, index.shards, index.shard_count, error);
    safetensors_index_free(&index);
    return status;
}

// The ref moves last, so that an update that is cut off leaves the old snapshot in use.
static Status update_snapshot(const Wanted *wanted, HubHttp *http, const HubListing *listing,
                              char **folder, Error *error) {
    const HubSource source = {http, &wanted->cache, listing, wanted->repo,
                              wanted->settings.download_timeout_seconds};
    char *snapshot = hub_cache_snapshot(&wanted->cache, listing->commit);
    Status status = download_files(&source, wanted->with_weights, snapshot, error);
    if (status == STATUS_OK)
        status = hub_cache_write_ref(&wanted->cache, wanted->revision, listing->commit, error);
    if (status == STATUS_OK)
        *folder = snapshot;
    else
        free(snapshot);
    return status;
}

// The name may be a mistyped folder, and the Hub cannot tell us.
static void name_both_meanings(const char *model, Error *error) {
    error_set(error, "there is no folder %s, and as a Hub id: %s", model, error->message);
}

static Status resolve_offline(const Wanted *wanted, char **folder, Error *error) {
    const Status status = find_cached(wanted, folder, error);
    if (status == STATUS_NOT_FOUND) {
        error_set(error, "%s; check the spelling, or unset HF_HUB_OFFLINE to download it",
                  error->message);
        name_both_meanings(wanted->repo, error);
    }
    return status;
}

static Status resolve_online(const Wanted *wanted, char **folder, Error *error) {
    char *cached = NULL;
    find_cached(wanted, &cached, error);

    HubHttp *http = hub_http_open(&wanted->settings);
    const HubQuery query = {http, wanted->repo, wanted->revision,
                            wanted->settings.query_timeout_seconds, cached ? 0 : QUERY_RETRIES};
    HubListing listing;
    Status status = hub_listing_fetch(&query, &listing, error);
    if (status == STATUS_OK) {
        status = update_snapshot(wanted, http, &listing, folder, error);
        if (status != STATUS_OK)
            error_prefix(error, "%s", wanted->repo);
    } else if (cached) {
        log_warning("using the cached copy of %s, because %s", wanted->repo, error->message);
        *folder = mem_format("%s", cached);
        status = STATUS_OK;
    } else {
        name_both_meanings(wanted->repo, error);
    }
    hub_listing_free(&listing);
    hub_http_close(&http);
    free(cached);
    return status;
}

Status hub_resolve(const char *model, const char *revision, bool with_weights, char **folder,
                   Error *error) {
    *folder = NULL;
    struct stat about;
    if (stat(model, &about) == 0) {
        if (!S_ISDIR(about.st_mode))
            return FAIL(error, STATUS_INVALID,
                        "%s is a file; give the folder that holds the model's " CONFIG_NAME, model);
        *folder = mem_format("%s", model);
        return STATUS_OK;
    }
    const int reason = errno;
    if (!is_hub_id(model))
        return FAIL(error, STATUS_NOT_FOUND,
                    "cannot open the folder \"%.400s\": %s; check the path, or give a Hub id of "
                    "the form OWNER/NAME",
                    model, strerror(reason));

    Wanted wanted = {
        .repo = model, .revision = revision ? revision : "main", .with_weights = with_weights};
    if (!path_stays_inside(str_from(wanted.revision)))
        return FAIL(error, STATUS_INVALID,
                    "\"%.100s\" is not a revision; name a branch, a tag or a commit", revision);
    Status status = hub_settings_read(&wanted.settings, error);
    if (status == STATUS_OK) {
        wanted.cache = hub_cache_locate(wanted.settings.cache, model);
        status = wanted.settings.offline ? resolve_offline(&wanted, folder, error)
                                         : resolve_online(&wanted, folder, error);
        hub_cache_free(&wanted.cache);
    }
    hub_settings_free(&wanted.settings);
    return status;
}
