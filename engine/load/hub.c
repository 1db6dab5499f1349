// Decides which of a model's files are needed, and when the cache will do.
#include "engine/load/hub.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "engine/base/log.h"
#include "engine/base/sizes.h"
#include "engine/load/gguf/choose.h"
#include "engine/load/gguf/parts.h"
#include "engine/load/hub/download.h"
#include "engine/load/hub/gguf_check.h"
#include "engine/load/hub/name.h"
#include "engine/load/safetensors_index.h"

#define CONFIG_NAME "config.json"

enum {
    QUERY_RETRIES = 2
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
    "hf_quant_config.json",
    "quantize_config.json",
    "quant_config.json",
};

typedef struct {
    const char *model, *revision; // as the user gave them
    HubId id;
    bool with_weights;
    HubSettings settings;
    HubCache cache;
} Wanted;

// The first part has the keys, so it is needed even without the weights.
static int parts_wanted(const Wanted *wanted, const char *gguf) {
    return wanted->with_weights ? gguf_name_parse(gguf).count : 1;
}

// `gguf` is NULL for a model in transformers' layout.
static char *model_path(const char *snapshot, const char *gguf) {
    return gguf ? mem_format("%s/%s", snapshot, gguf) : mem_format("%s", snapshot);
}

// The cache. Here STATUS_NOT_FOUND comes with a cause but no remedy.

static Status lacks(const char *what, Error *error) {
    return FAIL(error, STATUS_NOT_FOUND, "the cached copy lacks %.160s", what);
}

// A snapshot holds only what someone asked for, and may have been cut off.
static Status check_cached_folder(const Wanted *wanted, const char *snapshot, Error *error) {
    SafetensorsIndex index = {0};
    const char *missing = folder_has(snapshot, CONFIG_NAME) ? NULL : CONFIG_NAME;
    if (!missing && wanted->with_weights) {
        if (folder_has(snapshot, SAFETENSORS_INDEX_NAME))
            TRY(safetensors_index_read(snapshot, &index, error));
        else if (!folder_has(snapshot, SAFETENSORS_SINGLE_NAME))
            missing = "the weights";
    }
    for (size_t i = 0; i < index.shard_count && !missing; i++)
        if (!folder_has(snapshot, index.shards[i]))
            missing = index.shards[i];
    const Status status = missing ? lacks(missing, error) : STATUS_OK;
    safetensors_index_free(&index);
    return status;
}

static Status check_cached_gguf(const Wanted *wanted, const char *snapshot, const char *gguf,
                                Error *error) {
    Status status = STATUS_OK;
    for (int number = 0; number < parts_wanted(wanted, gguf) && status == STATUS_OK; number++) {
        char *part = gguf_part_path(gguf, number);
        if (!folder_has(snapshot, part))
            status = lacks(part, error);
        free(part);
    }
    return status;
}

static Status choose_cached(const HubId *id, const char *snapshot, char **gguf, Error *error) {
    if (id->file) {
        *gguf = gguf_part_path(id->file, 0);
        return STATUS_OK;
    }
    const Status status = folder_choose_gguf(snapshot, id->quantization, id->repo, gguf, error);
    return status == STATUS_NOT_FOUND ? lacks(id->quantization, error) : status;
}

static Status find_cached(const Wanted *wanted, char **path, Error *error) {
    char commit[HUB_SHA1_DIGITS + 1];
    if (!hub_cache_read_ref(&wanted->cache, wanted->revision, commit))
        return FAIL(error, STATUS_NOT_FOUND, "revision %.100s is not in the cache at %s",
                    wanted->revision, wanted->settings.cache);
    char *snapshot = hub_cache_snapshot(&wanted->cache, commit), *gguf;
    Status status = choose_cached(&wanted->id, snapshot, &gguf, error);
    if (status == STATUS_OK)
        status = gguf ? check_cached_gguf(wanted, snapshot, gguf, error)
                      : check_cached_folder(wanted, snapshot, error);
    if (status == STATUS_OK)
        *path = model_path(snapshot, gguf);
    free(gguf);
    free(snapshot);
    return status;
}

// The Hub

// As folder_choose_gguf.
static Status choose_listed(const HubId *id, const HubListing *listing, char **gguf, Error *error) {
    *gguf = id->file ? gguf_part_path(id->file, 0) : NULL;
    const bool has_safetensors = hub_listing_find(listing, SAFETENSORS_INDEX_NAME) ||
                                 hub_listing_find(listing, SAFETENSORS_SINGLE_NAME);
    if (id->file || (has_safetensors && !id->quantization))
        return STATUS_OK;
    GgufFiles files = {0};
    for (size_t i = 0; i < listing->count; i++)
        gguf_files_add(&files, listing->files[i].path);
    const Status status = files.count > 0 || id->quantization
                              ? gguf_files_choose(&files, id->quantization, id->repo, gguf, error)
                              : STATUS_OK;
    gguf_files_free(&files);
    return status;
}

// It goes by the file that would be read first. If the choice of a GGUF model fails, any file will
// do, and the listing shows whether it fails for good.
static Status fetch_listing(const HubId *id, const HubQuery *query, HubListing *listing,
                            Error *error) {
    HubListing outline;
    Status status = hub_outline_fetch(query, &outline, error);
    if (status == STATUS_OK) {
        char *gguf;
        const bool is_chosen = choose_listed(id, &outline, &gguf, error) == STATUS_OK;
        const char *other = is_chosen || outline.count == 0 ? CONFIG_NAME : outline.files->path;
        status = hub_listing_fetch(query, &outline, gguf ? gguf : other, listing, error);
        free(gguf);
    }
    hub_listing_free(&outline);
    return status;
}

static Status download_gguf(const HubSource *source, const char *gguf, int count, Error *error) {
    TRY(hub_check_gguf(source, gguf, error));
    char **parts = mem_alloc(count, sizeof *parts);
    for (int number = 0; number < count; number++)
        parts[number] = gguf_part_path(gguf, number);
    const Status status = hub_download(source, (const char *const *)parts, count, error);
    for (int number = 0; number < count; number++)
        free(parts[number]);
    free(parts);
    return status;
}

static Status download_folder(const HubSource *source, bool with_weights, const char *snapshot,
                              Error *error) {
    const HubListing *listing = source->listing;
    const bool sharded = hub_listing_find(listing, SAFETENSORS_INDEX_NAME);
    if (!hub_listing_find(listing, CONFIG_NAME))
        return FAIL(error, STATUS_UNSUPPORTED,
                    "the repository has no " CONFIG_NAME "; choose a model in transformers format");
    if (with_weights && !sharded && !hub_listing_find(listing, SAFETENSORS_SINGLE_NAME))
        return FAIL(
            error, STATUS_UNSUPPORTED,
            "the repository has no weights in safetensors format or GGUF; choose one that has");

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
                              char **path, Error *error) {
    const HubSource source = {http, &wanted->cache, listing, wanted->id.repo,
                              wanted->settings.download_timeout_seconds};
    char *snapshot = hub_cache_snapshot(&wanted->cache, listing->commit), *gguf;
    Status status = choose_listed(&wanted->id, listing, &gguf, error);
    if (status == STATUS_OK)
        status = gguf ? download_gguf(&source, gguf, parts_wanted(wanted, gguf), error)
                      : download_folder(&source, wanted->with_weights, snapshot, error);
    if (status == STATUS_OK)
        status = hub_cache_write_ref(&wanted->cache, wanted->revision, listing->commit, error);
    if (status == STATUS_OK)
        *path = model_path(snapshot, gguf);
    free(gguf);
    free(snapshot);
    return status;
}

static const char *kind_of_path(const char *model) {
    return gguf_has_suffix(model) ? "file" : "folder";
}

// The name may be a mistyped path, and the Hub cannot tell us.
static void name_both_meanings(const char *model, Error *error) {
    error_set(error, "there is no %s %s, and as a Hub id: %s", kind_of_path(model), model,
              error->message);
}

static Status resolve_offline(const Wanted *wanted, char **path, Error *error) {
    const Status status = find_cached(wanted, path, error);
    if (status == STATUS_NOT_FOUND) {
        error_set(error, "%s; check the spelling, or unset HF_HUB_OFFLINE to download it",
                  error->message);
        name_both_meanings(wanted->model, error);
    }
    return status;
}

static Status resolve_online(const Wanted *wanted, char **path, Error *error) {
    char *cached = NULL;
    find_cached(wanted, &cached, error);

    HubHttp *http = hub_http_open(&wanted->settings);
    const HubQuery query = {http, wanted->id.repo, wanted->revision,
                            wanted->settings.query_timeout_seconds, cached ? 0 : QUERY_RETRIES};
    HubListing listing = {0};
    Status status = fetch_listing(&wanted->id, &query, &listing, error);
    if (status == STATUS_OK) {
        status = update_snapshot(wanted, http, &listing, path, error);
        if (status != STATUS_OK)
            error_prefix(error, "%s", wanted->id.repo);
    } else if (cached) {
        log_warning("using the cached copy of %s, because %s", wanted->model, error->message);
        *path = mem_format("%s", cached);
        status = STATUS_OK;
    } else {
        name_both_meanings(wanted->model, error);
    }
    hub_listing_free(&listing);
    hub_http_close(&http);
    free(cached);
    return status;
}

static Status resolve_id(Wanted *wanted, char **path, Error *error) {
    if (!path_stays_inside(str_from(wanted->revision)))
        return FAIL(error, STATUS_INVALID,
                    "\"%.100s\" is not a revision; name a branch, a tag or a commit",
                    wanted->revision);
    if (wanted->id.file && gguf_is_projector(wanted->id.file))
        return FAIL(error, STATUS_UNSUPPORTED, "%.400s " GGUF_IS_PROJECTOR, wanted->model);
    Status status = hub_settings_read(&wanted->settings, error);
    if (status == STATUS_OK) {
        wanted->cache = hub_cache_locate(wanted->settings.cache, wanted->id.repo);
        status = wanted->settings.offline ? resolve_offline(wanted, path, error)
                                          : resolve_online(wanted, path, error);
        hub_cache_free(&wanted->cache);
    }
    hub_settings_free(&wanted->settings);
    return status;
}

Status hub_resolve(const char *model, const char *revision, bool with_weights, char **path,
                   Error *error) {
    TRY(local_model_find(model, path, error));
    if (*path)
        return STATUS_OK;
    const int reason = access(model, F_OK) == 0 ? ENOENT : errno;
    Wanted wanted = {
        .model = model, .revision = revision ? revision : "main", .with_weights = with_weights};
    if (!hub_id_parse(model, &wanted.id))
        return FAIL(error, STATUS_NOT_FOUND,
                    "cannot open the %s \"%.400s\": %s; check the path, or give a Hub id of the "
                    "form OWNER/NAME",
                    kind_of_path(model), model, strerror(reason));
    const Status status = resolve_id(&wanted, path, error);
    free(wanted.id.repo);
    return status;
}
