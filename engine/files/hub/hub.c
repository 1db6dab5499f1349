// Decides which model a name means, and when the cache will do.
#include "engine/files/hub/hub.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/base/path.h"
#include "engine/files/gguf_choose.h"
#include "engine/files/gguf_parts.h"
#include "engine/files/hub/fetch.h"
#include "engine/files/hub/preview.h"
#include "engine/files/hub/snapshot.h"
#include "engine/files/safetensors_index.h"

#define HUB_SCHEME "hf://" // before an id that is no path, whatever folders there are

enum {
    QUERY_RETRIES = 2
};

typedef enum {
    FROM_PATH,
    FROM_CACHE,
    FROM_HUB,
} Origin;

struct HubModel {
    char *name, *path;
    Origin origin;
    char *preview_path; // as `path`, in the preview; NULL if there can be none
    bool is_previewed;  // hub_path gives that

    // The rest is for a Hub id.
    RequestedModel requested;
    HubSettings settings;
    Snapshot snapshot, last_good;
    HubHttp *http;
    HubListing listing;    // FROM_HUB: of the snapshot's commit
    Fetch fetch;           // FROM_HUB
    Status listing_status; // FROM_CACHE, unless offline: why
    Error listing_error;
};

// The Hub

// As folder_choose_gguf.
static Status choose_listed(const HubId *id, const HubListing *listing, char **gguf, Error *error) {
    *gguf = id->file ? gguf_part_path(id->file, 0) : NULL;
    const bool has_safetensors = hub_listing_find(listing, SAFETENSORS_INDEX_NAME) ||
                                 hub_listing_find(listing, SAFETENSORS_SINGLE_NAME);
    if (id->file || (has_safetensors && !id->quantization))
        return STATUS_OK;
    AUTO(path_list_free) PathList files = {0};
    for (size_t i = 0; i < listing->count; i++)
        gguf_files_add(&files, listing->files[i].path);
    return files.count > 0 || id->quantization
               ? gguf_files_choose(&files, id->quantization, id->repo, gguf, error)
               : STATUS_OK;
}

// It goes by the file that would be read first. If the choice of a GGUF model fails, any file will
// do, and the listing shows whether it fails for good.
static Status fetch_listing(const HubId *id, const HubQuery *query, HubListing *listing,
                            Error *error) {
    AUTO(hub_listing_free) HubListing outline = {0};
    TRY(hub_outline_fetch(query, &outline, error));
    AUTO_FREE char *gguf = NULL;
    const bool is_chosen = choose_listed(id, &outline, &gguf, error) == STATUS_OK;
    const char *other = is_chosen || outline.count == 0 ? HUB_CONFIG_NAME : outline.files->path;
    return hub_listing_fetch(query, &outline, gguf ? gguf : other, listing, error);
}

// Of the model in a snapshot's folder, or in a preview's. The caller frees it.
static char *path_in(const char *folder, const char *gguf) {
    return gguf ? mem_format("%s/%s", folder, gguf) : mem_format("%s", folder);
}

// Names the repository in an error.
static Status in_repo(const HubModel *model, Status status, Error *error) {
    return error_within(model->requested.id.repo, status, error);
}

static Status open_listed(HubModel *model, Error *error) {
    const RequestedModel *requested = &model->requested;
    Snapshot *snapshot = &model->snapshot;
    model->origin = FROM_HUB;
    memcpy(snapshot->commit, model->listing.commit, sizeof snapshot->commit);
    snapshot->folder = hub_cache_snapshot(&requested->cache, snapshot->commit);
    TRY(in_repo(model, choose_listed(&requested->id, &model->listing, &snapshot->gguf, error),
                error));
    AUTO_FREE char *preview = hub_cache_preview(&requested->cache, snapshot->commit);
    model->preview_path = path_in(preview, snapshot->gguf);
    model->fetch = (Fetch){
        .source = {model->http, &requested->cache, &model->listing, requested->id.repo,
                   model->settings.download_timeout_seconds},
        .gguf = snapshot->gguf,
    };
    TRY(in_repo(model, fetch_config(&model->fetch, &model->is_previewed, error), error));
    snapshot_mark_listed(requested, snapshot->commit);
    return STATUS_OK;
}

// The cache

static const char *kind_of_path(const char *name) {
    return gguf_has_suffix(name) ? "file" : "folder";
}

// Why neither the cache nor the Hub has the files. The name may also be a mistyped path.
static Status explain_lack(const HubModel *model, Error *error) {
    if (model->listing_status == STATUS_REFUSED && !strchr(model->requested.id.repo, '/'))
        return FAIL(error, STATUS_REFUSED,
                    "%.200s is neither a folder nor a model on the Hub; give a path, or a Hub id "
                    "with its owner, as OWNER/NAME",
                    model->name);
    if (!model->settings.offline)
        *error = model->listing_error;
    else if (model->is_previewed && model->snapshot.completeness == HAS_NOTHING)
        error_set(error, "the cached copy lacks the weights");
    else if (model->snapshot.folder)
        *error = model->snapshot.lack;
    else
        error_set(error, "revision %.100s is not in the cache at %s", model->requested.revision,
                  model->settings.cache);
    error_set(error, "there is no %s %s, and as a Hub id: %s%s", kind_of_path(model->name),
              model->name, error->message,
              model->settings.offline
                  ? "; check the spelling, or unset HF_HUB_OFFLINE to download it"
                  : "");
    return model->settings.offline ? STATUS_NOT_FOUND : model->listing_status;
}

// What an earlier plan has left does for another.
static void find_preview(HubModel *model) {
    AUTO(snapshot_free) Snapshot preview = snapshot_preview(&model->requested, &model->snapshot);
    if (preview.completeness >= HAS_WEIGHTS) {
        model->preview_path = path_in(preview.folder, preview.gguf);
        model->is_previewed = preview.gguf != NULL;
    }
}

static Status open_cached(HubModel *model, Error *error) {
    const RequestedModel *requested = &model->requested;
    model->origin = FROM_CACHE;
    model->snapshot = snapshot_choose(requested);
    if (model->snapshot.completeness < HAS_WEIGHTS)
        find_preview(model);
    if (model->snapshot.completeness == HAS_NOTHING && !model->is_previewed)
        return explain_lack(model, error);
    if (!model->settings.offline)
        log_warning("using the cached copy of %s, because %s", model->name,
                    model->listing_error.message);
    AUTO_FREE char *ref = hub_cache_ref(&requested->cache, requested->revision);
    char named[HUB_SHA1_DIGITS + 1];
    if (!model->is_previewed && hub_cache_read_commit(ref, named) &&
        strcmp(named, model->snapshot.commit) != 0)
        log_warning("using commit %s of %s, because the cache has only a part of %s, which %s "
                    "names",
                    model->snapshot.commit, model->name, named, requested->revision);
    return STATUS_OK;
}

// Either

static Status open_online(HubModel *model, Error *error) {
    model->http = hub_http_open(&model->settings);
    const HubQuery query = {model->http, model->requested.id.repo, model->requested.revision,
                            model->settings.query_timeout_seconds,
                            model->last_good.completeness >= HAS_WEIGHTS ? 0 : QUERY_RETRIES};
    model->listing_status =
        fetch_listing(&model->requested.id, &query, &model->listing, &model->listing_error);
    return model->listing_status == STATUS_OK ? open_listed(model, error)
                                              : open_cached(model, error);
}

// `reason` is an errno.
static Status refuse_path(const char *name, int reason, bool may_be_id, Error *error) {
    if (strstr(name, "://"))
        return FAIL(error, STATUS_NOT_FOUND,
                    "\"%.400s\" is neither a path nor a Hub id; give OWNER/NAME, or "
                    "OWNER/NAME/FILE.gguf",
                    name);
    AUTO_FREE char *remedy = reason == EACCES
                                 ? mem_format("let this user enter every folder above it")
                                 : path_remedy(name);
    error_set(error, "cannot open the %s \"%.200s\": %s; %s", kind_of_path(name), name,
              strerror(reason), remedy);
    if (may_be_id)
        error_set(error, "%s (for the Hub's model, write " HUB_SCHEME "%.200s)", error->message,
                  name);
    return STATUS_NOT_FOUND;
}

// What looks like a mistyped path is not sent to the Hub, unless it has come from there before.
static Status open_id(HubModel *model, bool may_be_path, Error *error) {
    RequestedModel *requested = &model->requested;
    if (!path_stays_inside(str_from(requested->revision)))
        return FAIL(error, STATUS_INVALID,
                    "\"%.100s\" is not a revision; name a branch, a tag or a commit",
                    requested->revision);
    if (requested->id.file && sidecar_kind(requested->id.file) == SIDECAR_MMPROJ)
        return FAIL(error, STATUS_UNSUPPORTED, "%.400s " GGUF_IS_PROJECTOR, model->name);
    TRY(hub_settings_read(&model->settings, error));
    requested->cache = hub_cache_locate(model->settings.cache, requested->id.repo);
    model->last_good = snapshot_last_good(requested);
    if (may_be_path && model->last_good.completeness == HAS_NOTHING &&
        id_looks_local(&requested->id))
        return refuse_path(model->name, ENOENT, strchr(model->name, '/'), error);
    TRY(model->settings.offline ? open_cached(model, error) : open_online(model, error));
    if (model->snapshot.folder)
        model->path = path_in(model->snapshot.folder, model->snapshot.gguf);
    return STATUS_OK;
}

Status hub_open(const char *name, const char *revision, HubModel **model, Error *error) {
    HubModel *self = *model = mem_alloc(1, sizeof *self);
    const bool is_id = starts_with(name, HUB_SCHEME);
    self->name = mem_format("%s", is_id ? name + strlen(HUB_SCHEME) : name);
    TRY(local_model_find(name, &self->path, error));
    if (self->path)
        return STATUS_OK;
    const int reason = access(name, F_OK) == 0 ? ENOENT : errno;
    HubId id;
    if (!hub_id_parse(self->name, &id))
        return refuse_path(name, reason, false, error);
    self->requested =
        (RequestedModel){.id = id, .revision = mem_format("%s", revision ? revision : "main")};
    return open_id(self, !is_id && !revision, error);
}

void hub_close(HubModel **model) {
    HubModel *self = *model;
    if (!self)
        return;
    fetch_free(&self->fetch);
    hub_listing_free(&self->listing);
    hub_http_close(&self->http);
    snapshot_free(&self->snapshot);
    snapshot_free(&self->last_good);
    hub_settings_free(&self->settings);
    hub_cache_free(&self->requested.cache);
    free(self->requested.id.repo);
    free(self->requested.revision);
    free(self->preview_path);
    free(self->path);
    free(self->name);
    free(self);
    *model = NULL;
}

const char *hub_path(const HubModel *model) {
    return model->is_previewed ? model->preview_path : model->path;
}

static bool has_file(const HubModel *model, const char *name) {
    return model->origin == FROM_HUB
               ? !model->snapshot.gguf && hub_listing_find(&model->listing, name)
               : folder_has(hub_path(model), name);
}

// transformers applies an adapter that lies beside the weights, and vLLM does not. Nothing shows
// whether it has been merged into them.
static Status refuse_adapter(const HubModel *model, Error *error) {
    if (!has_file(model, "adapter_config.json") ||
        !(has_file(model, "adapter_model.safetensors") || has_file(model, "adapter_model.bin")))
        return STATUS_OK;
    return FAIL(error, STATUS_UNSUPPORTED,
                "%.300s has an adapter (adapter_config.json), which is not implemented; merge it "
                "into the weights if it is not yet, and serve a folder without its files",
                model->name);
}

bool hub_lacks_weights(HubModel *model) {
    return model->origin == FROM_HUB
               ? !fetch_has_weights(&model->fetch)
               : model->origin == FROM_CACHE && model->snapshot.completeness < HAS_WEIGHTS;
}

static SidecarPaths find_sidecars(const HubModel *model, HubSidecars wanted) {
    return fetch_choose_sidecars(&model->fetch, hub_path(model), wanted);
}

Status hub_fetch_headers(HubModel *model, HubSidecars sidecars, const char **path, Error *error) {
    bool is_preview = model->preview_path != NULL;
    if (model->origin == FROM_HUB)
        TRY(in_repo(
            model, fetch_headers(&model->fetch, find_sidecars(model, sidecars), &is_preview, error),
            error));
    else if (!is_preview && hub_lacks_weights(model))
        return explain_lack(model, error);
    *path = is_preview ? model->preview_path : model->path;
    return STATUS_OK;
}

Status hub_check_weights(HubModel *model, HubSidecars sidecars, Error *error) {
    TRY(refuse_adapter(model, error));
    if (!hub_lacks_weights(model))
        return STATUS_OK;
    if (model->origin == FROM_CACHE)
        return explain_lack(model, error);
    return in_repo(model, fetch_check_room(&model->fetch, find_sidecars(model, sidecars), error),
                   error);
}

Status hub_fetch_tokenizer(HubModel *model, Error *error) {
    return model->origin == FROM_HUB ? in_repo(model, fetch_tokenizer(&model->fetch, error), error)
                                     : STATUS_OK;
}

// A model can do without images, unless its last good commit has them.
static Status fetch_mmproj(const HubModel *model, const char *path, Error *error) {
    const Status status = hub_download(&model->fetch.source, &path, 1, error);
    if (status == STATUS_OK || (hub_fallback(model) && snapshot_has_mmproj(&model->last_good)))
        return status;
    log_warning("going on without the vision projector of %s: %s", model->name, error->message);
    return STATUS_OK;
}

static Status fetch_rest(HubModel *model, HubSidecars wanted, Error *error) {
    const SidecarPaths sidecars = find_sidecars(model, wanted);
    TRY(fetch_tokenizer(&model->fetch, error));
    TRY(fetch_weights(&model->fetch, sidecars, error));
    if (model->is_previewed) // the tokenizer and the template have come from it
        TRY(preview_confirm(&model->fetch.source, model->snapshot.gguf, error));
    model->is_previewed = false;
    fetch_link_sidecars(&model->fetch);
    return sidecars.mmproj ? fetch_mmproj(model, sidecars.mmproj, error) : STATUS_OK;
}

Status hub_fetch_weights(HubModel *model, HubSidecars sidecars, Error *error) {
    TRY(hub_check_weights(model, sidecars, error));
    if (model->origin != FROM_HUB)
        return STATUS_OK;
    const Status status = in_repo(model, fetch_rest(model, sidecars, error), error);
    hub_http_close(&model->http); // a server keeps no connection to the Hub
    return status;
}

void hub_mark_loaded(const HubModel *model) {
    const RequestedModel *requested = &model->requested;
    if (model->origin == FROM_PATH)
        return;
    snapshot_mark_loaded(requested, model->snapshot.commit);
    if (model->origin == FROM_CACHE || hub_is_hash(requested->revision, HUB_SHA1_DIGITS))
        return;
    AUTO_FREE char *ref = hub_cache_ref(&requested->cache, requested->revision);
    Error error;
    if (hub_cache_write_commit(&requested->cache, ref, model->snapshot.commit, &error) != STATUS_OK)
        log_warning("a start without the Hub will not find this commit: %s", error.message);
}

const char *hub_fallback(const HubModel *model) {
    const bool has_other = model && model->last_good.completeness >= HAS_WEIGHTS &&
                           strcmp(model->last_good.commit, model->snapshot.commit) != 0;
    return has_other ? model->last_good.commit : NULL;
}
