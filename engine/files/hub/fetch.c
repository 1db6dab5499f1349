#include "engine/files/hub/fetch.h"

#include <string.h>

#include "engine/base/file.h"
#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/base/sizes.h"
#include "engine/files/gguf_parts.h"
#include "engine/files/gguf_sidecar.h"
#include "engine/files/hub/preview.h"
#include "engine/files/hub/snapshot.h"
#include "engine/files/safetensors_index.h"

enum {
    SMALL_INDEX_BYTES = 1 << 20
};

void fetch_free(Fetch *fetch) {
    path_list_free(&fetch->weights);
    *fetch = (Fetch){fetch->source, .gguf = fetch->gguf};
}

static bool is_listed(const Fetch *fetch, const char *path) {
    return hub_listing_find(fetch->source.listing, path) != NULL;
}

// The weights

static Status list_by_index(Fetch *fetch, Error *error) {
    const HubSource *source = &fetch->source;
    TRY(hub_download(source, &(const char *){SAFETENSORS_INDEX_NAME}, 1, error));
    AUTO_FREE char *folder = hub_cache_snapshot(source->cache, source->listing->commit);
    AUTO(safetensors_index_free) SafetensorsIndex index;
    TRY(safetensors_index_read(folder, &index, error));
    for (size_t i = 0; i < index.shard_count; i++)
        path_list_add(&fetch->weights, mem_format("%s", index.shards[i]));
    return STATUS_OK;
}

// False, with nothing listed, if a file may be there that is no shard.
static bool list_by_names(Fetch *fetch) {
    const HubListing *listing = fetch->source.listing;
    for (const HubFile *file = listing->files; file < listing->files + listing->count; file++)
        if (ends_with(file->path, ".safetensors") && !strchr(file->path, '/'))
            path_list_add(&fetch->weights, mem_format("%s", file->path));
    if (!safetensors_are_one_model(fetch->weights.paths, fetch->weights.count))
        fetch_free(fetch);
    return fetch->lacks_index = fetch->weights.count > 0;
}

// With a tensor for each expert, the index is nearly as large as all the headers.
static Status list_weights(Fetch *fetch, Error *error) {
    if (fetch->weights.count > 0)
        return STATUS_OK;
    const HubFile *index = hub_listing_find(fetch->source.listing, SAFETENSORS_INDEX_NAME);
    if (fetch->gguf)
        for (int number = 0; number < gguf_name_parse(fetch->gguf).count; number++)
            path_list_add(&fetch->weights, gguf_part_path(fetch->gguf, number));
    else if (!index && is_listed(fetch, SAFETENSORS_SINGLE_NAME))
        path_list_add(&fetch->weights, mem_format(SAFETENSORS_SINGLE_NAME));
    else if (!index)
        return FAIL(
            error, STATUS_UNSUPPORTED,
            "the repository has no weights in safetensors format or GGUF; choose one that has");
    else if (index->size <= SMALL_INDEX_BYTES || hub_is_cached(&fetch->source, index->path) ||
             !list_by_names(fetch))
        return list_by_index(fetch, error);
    return STATUS_OK;
}

bool fetch_has_weights(Fetch *fetch) {
    if (!fetch->gguf && is_listed(fetch, SAFETENSORS_INDEX_NAME) &&
        !hub_is_cached(&fetch->source, SAFETENSORS_INDEX_NAME))
        return false;
    bool has_all = list_weights(fetch, &(Error){{0}}) == STATUS_OK;
    for (size_t i = 0; i < fetch->weights.count && has_all; i++)
        has_all = hub_is_cached(&fetch->source, fetch->weights.paths[i]);
    return has_all;
}

// Gives hub_download or hub_check_room the weights, and those of the sidecars that are not NULL.
static Status with_files(Status (*act)(const HubSource *, const char *const *, size_t, Error *),
                         Fetch *fetch, SidecarPaths sidecars, Error *error) {
    TRY(list_weights(fetch, error));
    AUTO_FREE const char **paths = mem_alloc(fetch->weights.count + 2, sizeof *paths);
    size_t count = 0;
    for (; count < fetch->weights.count; count++)
        paths[count] = fetch->weights.paths[count];
    if (sidecars.mtp)
        paths[count++] = sidecars.mtp;
    if (sidecars.mmproj)
        paths[count++] = sidecars.mmproj;
    return act(&fetch->source, paths, count, error);
}

Status fetch_check_room(Fetch *fetch, SidecarPaths sidecars, Error *error) {
    return with_files(hub_check_room, fetch, (SidecarPaths){.mtp = sidecars.mtp}, error);
}

Status fetch_weights(Fetch *fetch, SidecarPaths sidecars, Error *error) {
    if (fetch->lacks_index) {
        fetch_free(fetch);
        TRY(list_by_index(fetch, error));
    }
    return with_files(hub_download, fetch, (SidecarPaths){.mtp = sidecars.mtp}, error);
}

// The sidecars

static bool are_alike(const char *a, const char *b, const char *model) {
    const size_t folder = (size_t)(basename(a) - a);
    return folder == (size_t)(basename(b) - b) && strncmp(a, b, folder) == 0 &&
           sidecar_is_named_for(a, model) == sidecar_is_named_for(b, model);
}

// The best, unless the cache has one that differs from it only in precision.
static const char *choose_sidecar(const Fetch *fetch, SidecarKind kind) {
    const HubListing *listing = fetch->source.listing;
    AUTO_FREE char **paths = mem_alloc(listing->count, sizeof *paths);
    size_t count = 0;
    for (const HubFile *file = listing->files; file < listing->files + listing->count; file++)
        if (path_stays_inside(str_from(file->path)))
            paths[count++] = (char *)file->path; // which is only moved
    count = sidecars_rank(fetch->gguf, kind, paths, count);
    const char *chosen = count > 0 ? paths[0] : NULL;
    for (size_t i = count; i-- > 0;)
        if (are_alike(paths[i], paths[0], fetch->gguf) && hub_is_cached(&fetch->source, paths[i]))
            chosen = paths[i];
    return chosen;
}

void fetch_link_sidecars(const Fetch *fetch) {
    const SidecarKind kinds[] = {SIDECAR_MMPROJ, SIDECAR_MTP};
    for (size_t i = 0; i < COUNT_OF(kinds) && fetch->gguf; i++) {
        const char *path = choose_sidecar(fetch, kinds[i]);
        if (path && hub_is_cached(&fetch->source, path))
            hub_download(&fetch->source, &path, 1, &(Error){{0}});
    }
}

static bool has_own_mtp_head(const char *model) {
    bool found = false;
    for (int number = 0; number < gguf_name_parse(model).count && !found; number++) {
        AUTO(gguf_model_close) GgufModel part;
        if (gguf_part_open(&part.file, model, number, &part.keys, &(Error){{0}}) == STATUS_OK)
            for (size_t i = 0; i < part.file.count; i++)
                found |= strstr(part.file.tensors[i].name, ".nextn.eh_proj.") != NULL;
    }
    return found;
}

SidecarPaths fetch_choose_sidecars(const Fetch *fetch, const char *model, HubSidecars wanted) {
    if (!fetch->gguf)
        return (SidecarPaths){0};
    const char *mtp = wanted.mtp ? choose_sidecar(fetch, SIDECAR_MTP) : NULL;
    return (SidecarPaths){
        .mmproj = wanted.mmproj ? choose_sidecar(fetch, SIDECAR_MMPROJ) : NULL,
        .mtp = mtp && (hub_is_cached(&fetch->source, mtp) || !has_own_mtp_head(model)) ? mtp : NULL,
    };
}

// What comes before the weights

// The tokenizer is larger than all the others, and no plan needs it.
static size_t list_configs(const Fetch *fetch, const char *paths[static HUB_SMALL_FILE_COUNT]) {
    size_t count = 0;
    for (size_t i = 0; i < HUB_SMALL_FILE_COUNT && !fetch->gguf; i++)
        if (is_listed(fetch, hub_small_files[i]) &&
            strcmp(hub_small_files[i], HUB_TOKENIZER_NAME) != 0)
            paths[count++] = hub_small_files[i];
    return count;
}

Status fetch_tokenizer(const Fetch *fetch, Error *error) {
    const char *path = HUB_TOKENIZER_NAME;
    return !fetch->gguf && is_listed(fetch, path) ? hub_download(&fetch->source, &path, 1, error)
                                                  : STATUS_OK;
}

static Status preview_model(Fetch *fetch, Error *error) {
    const HubSource *source = &fetch->source;
    TRY(list_weights(fetch, error));
    const char *configs[HUB_SMALL_FILE_COUNT];
    for (size_t i = list_configs(fetch, configs); i-- > 0;)
        TRY(preview_add_whole(source, configs[i], error));
    for (size_t i = 0; i < fetch->weights.count; i++) {
        if (log_can_draw())
            log_draw("reading header %zu of %zu: %s", i + 1, fetch->weights.count, source->repo);
        const Status status = preview_add_header(source, fetch->weights.paths[i], NULL, error);
        log_erase();
        TRY(status);
    }
    if (fetch->lacks_index)
        return preview_add_index(source, fetch->weights.paths, fetch->weights.count, error);
    return !fetch->gguf && is_listed(fetch, SAFETENSORS_INDEX_NAME)
               ? preview_add_whole(source, SAFETENSORS_INDEX_NAME, error)
               : STATUS_OK;
}

static bool lacks(const Fetch *fetch, const char *sidecar) {
    return sidecar && !hub_is_cached(&fetch->source, sidecar);
}

static bool lacks_any(Fetch *fetch, SidecarPaths sidecars) {
    return !fetch_has_weights(fetch) || lacks(fetch, sidecars.mtp) || lacks(fetch, sidecars.mmproj);
}

static Status preview_all(Fetch *fetch, SidecarPaths sidecars, Error *error) {
    if (!lacks_any(fetch, sidecars))
        return STATUS_OK;
    TRY(preview_model(fetch, error));
    if (sidecars.mtp)
        TRY(preview_add_header(&fetch->source, sidecars.mtp, fetch->gguf, error));
    return sidecars.mmproj ? preview_add_header(&fetch->source, sidecars.mmproj, NULL, error)
                           : STATUS_OK;
}

Status fetch_headers(Fetch *fetch, SidecarPaths sidecars, bool *is_preview, Error *error) {
    TRY(list_weights(fetch, error));
    TRY(preview_all(fetch, (SidecarPaths){.mtp = sidecars.mtp}, error));
    Error cause;
    if (sidecars.mmproj && preview_all(fetch, sidecars, &cause) != STATUS_OK) {
        log_warning("the vision tower's memory is not counted: %s", cause.message);
        sidecars.mmproj = NULL;
    }
    // The smallest files have come whole. A blob from another commit needs only its link.
    *is_preview = lacks_any(fetch, sidecars);
    return *is_preview ? STATUS_OK : with_files(hub_download, fetch, sidecars, error);
}

Status fetch_config(Fetch *fetch, bool *is_preview, Error *error) {
    *is_preview = false;
    if (fetch->gguf)
        return fetch_headers(fetch, (SidecarPaths){0}, is_preview, error);
    if (!is_listed(fetch, HUB_CONFIG_NAME))
        return FAIL(error, STATUS_UNSUPPORTED,
                    "the repository has no " HUB_CONFIG_NAME
                    "; choose a model in transformers format");
    const char *paths[HUB_SMALL_FILE_COUNT];
    return hub_download(&fetch->source, paths, list_configs(fetch, paths), error);
}
