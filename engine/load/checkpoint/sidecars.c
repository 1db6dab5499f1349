#include "engine/load/checkpoint/sidecars.h"

#include <ctype.h>
#include <dirent.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/base/path.h"
#include "engine/files/gguf_parts.h"
#include "engine/files/gguf_sidecar.h"
#include "engine/load/config/family.h"
#include "engine/load/config/gguf_config.h"
#include "engine/load/config/vision_setup.h"

typedef struct {
    const ModelConfig *config;
    GgufModel model;
    char *path; // the model's, made absolute; if that is a link, it is still the link's
    bool is_in_snapshot;
    PathList found;
} Search;

// Whether a file can be the model's sidecar.
typedef Status Check(const Search *search, const GgufModel *sidecar, Error *error);

static void list_folder(Search *search, const char *folder, bool with_mtp_folder) {
    DIR *entries = opendir(folder);
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        char *path = mem_format("%s/%s", strcmp(folder, "/") == 0 ? "" : folder, entry->d_name);
        if (with_mtp_folder && strcasecmp(entry->d_name, "MTP") == 0)
            list_folder(search, path, false);
        if (entry->d_name[0] != '.' && sidecar_kind(path) != SIDECAR_NONE)
            path_list_add(&search->found, path);
        else
            free(path);
    }
    if (entries)
        closedir(entries);
}

static bool is_in_snapshot(const char *folder) {
    return fnmatch("*/models--*/snapshots/?*", folder, 0) == 0;
}

// The model's folder; the one above a split model's; and in the Hub's cache, all up to the top of
// the repository.
static void list_folders(Search *search, const char *model) {
    char *copy = mem_format("%s", model), *resolved = realpath(dirname(copy), NULL);
    free(copy);
    if (!resolved)
        return;
    const char *slash = strrchr(model, '/');
    search->path = mem_format("%s/%s", resolved, slash ? slash + 1 : model);
    search->is_in_snapshot = is_in_snapshot(resolved);
    list_folder(search, resolved, true);
    char *folder = dirname(resolved);
    if (!search->is_in_snapshot && gguf_name_parse(model).count > 1)
        list_folder(search, folder, true);
    for (; is_in_snapshot(folder); folder = dirname(folder))
        list_folder(search, folder, true);
    free(resolved);
}

static Status check_file(const Search *search, const char *path, Check *check, Error *error) {
    AUTO(gguf_model_close) GgufModel sidecar;
    TRY(gguf_model_open(path, &sidecar, error));
    return check(search, &sidecar, error);
}

static Status choose(Search *search, SidecarKind kind, Check *check, char **path, Error *error) {
    list_folders(search, search->model.file.path);
    const size_t count =
        sidecars_rank(search->path, kind, search->found.paths, search->found.count);
    for (size_t i = 0; i < count; i++) {
        Error later;
        if (check_file(search, search->found.paths[i], check, i == 0 ? error : &later) ==
            STATUS_OK) {
            *path = mem_format("%s", search->found.paths[i]);
            return STATUS_OK;
        }
    }
    return count > 0 ? STATUS_INVALID
                     : FAIL(error, STATUS_NOT_FOUND, "no %s file is beside the model",
                            kind == SIDECAR_MTP ? "mtp-*.gguf" : "mmproj");
}

static Status find(const char *model, const ModelConfig *config, SidecarKind kind, Check *check,
                   char **path, Error *error) {
    *path = NULL;
    Search search = {.config = config};
    Status status = gguf_model_open(model, &search.model, error);
    if (status == STATUS_OK && kind == SIDECAR_MMPROJ && gguf_has_tower(&search.model.keys) &&
        gguf_find_tensor(&search.model.file, "v.patch_embed.weight"))
        *path = mem_format("%s", model);
    else if (status == STATUS_OK)
        status = choose(&search, kind, check, path, error);
    gguf_model_close(&search.model);
    path_list_free(&search.found);
    free(search.path);
    return status;
}

// Makers part the words of general.name in different ways, so this keeps only the words.
static void squeeze_name(const GgufKeys *keys, char *out, size_t size) {
    const Str name = gguf_string(gguf_get(keys, "general.name"));
    char *end = out;
    for (size_t i = 0; i < name.size && end < out + size - 1; i++)
        if (!strchr(" -_", name.data[i]))
            *end++ = (char)tolower((unsigned char)name.data[i]);
    *end = '\0';
}

// The towers of two generations, or of a model and its fine-tune, have the same shapes, and the
// wrong one would only make replies worse. So something else must speak for the file.
static Status check_tower(const Search *search, const GgufModel *mmproj, Error *error) {
    const char *path = mmproj->file.path;
    TRY(vision_setup_read(search->model.file.path, path, NULL, search->config, &(VisionSetup){0},
                          error));
    char ours[128], theirs[128];
    squeeze_name(&search->model.keys, ours, sizeof ours);
    squeeze_name(&mmproj->keys, theirs, sizeof theirs);
    if (search->is_in_snapshot || sidecar_is_named_for(path, search->path) ||
        (*ours && *theirs ? strcmp(ours, theirs) == 0 : sidecar_names_no_model(path)))
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID,
                "%s seems to be another model's, by its name and its general.name; give it with "
                "--mmproj if it is this one's",
                path);
}

Status sidecars_find_tower(const char *model, const ModelConfig *config, char **path,
                           Error *error) {
    return find(model, config, SIDECAR_MMPROJ, check_tower, path, error);
}

static Status check_mtp(const Search *search, const GgufModel *mtp, Error *error) {
    const ModelConfig *config = search->config;
    const char *architecture = config->family->gguf.architecture;
    char name[64];
    snprintf(name, sizeof name, "blk.%d.nextn.eh_proj.weight", config->layer_count);
    const StoredTensor *projection = gguf_find_tensor(&mtp->file, name);
    if (str_is(gguf_architecture(&mtp->keys), architecture) && projection &&
        projection->shape[0] == (size_t)config->hidden_size)
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID,
                "%s is not the MTP head of a %s model of %d layers and a width of %d; use this "
                "model's own",
                mtp->file.path, architecture, config->layer_count, config->hidden_size);
}

Status sidecars_find_mtp(const char *model, const ModelConfig *config, char **path, Error *error) {
    return find(model, config, SIDECAR_MTP, check_mtp, path, error);
}
