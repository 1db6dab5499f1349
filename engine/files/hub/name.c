#include "engine/files/hub/name.h"

#include <ctype.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/file.h"
#include "engine/base/memory.h"
#include "engine/base/path.h"
#include "engine/files/gguf_choose.h"
#include "engine/files/gguf_parts.h"
#include "engine/files/safetensors_index.h"

enum {
    MAX_ID_PART = 96
};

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
static bool is_repo(const char *text) {
    const char *slash = strchr(text, '/');
    return !strstr(text, "--") && !strstr(text, "..") &&
           (!slash || is_id_part((Str){text, (size_t)(slash - text)})) &&
           is_id_part(str_from(slash ? slash + 1 : text));
}

// What follows the last colon, if that could be one.
static const char *find_quantization(const char *text) {
    const char *colon = strrchr(text, ':');
    return colon && is_id_part(str_from(colon + 1)) ? colon + 1 : NULL;
}

// `rest` points into `text`, just past a separator. The caller frees what comes before that.
static char *text_before(const char *text, const char *rest) {
    return rest ? mem_format("%.*s", (int)(rest - 1 - text), text) : mem_format("%s", text);
}

bool hub_id_parse(const char *text, HubId *id) {
    const char *first = strchr(text, '/'), *second = first ? strchr(first + 1, '/') : NULL;
    *id = (HubId){0};
    if (second && gguf_has_suffix(text) && path_stays_inside(str_from(second + 1)))
        id->file = second + 1;
    else
        id->quantization = find_quantization(text);
    id->repo = text_before(text, id->file ? id->file : id->quantization);
    if (is_repo(id->repo))
        return true;
    free(id->repo);
    return false;
}

bool folder_has(const char *folder, const char *name) {
    AUTO_FREE char *path = mem_format("%s/%s", folder, name);
    return file_exists(path);
}

Status folder_choose_gguf(const char *folder, const char *quantization, const char *place,
                          char **file, Error *error) {
    *file = NULL;
    if (!quantization &&
        (folder_has(folder, SAFETENSORS_INDEX_NAME) || folder_has(folder, SAFETENSORS_SINGLE_NAME)))
        return STATUS_OK;
    AUTO(path_list_free) PathList files = {0};
    gguf_files_scan(&files, folder);
    return files.count > 0 || quantization
               ? gguf_files_choose(&files, quantization, place, file, error)
               : STATUS_OK;
}

// As a folder of models has, and a repository's folder in the Hub's cache.
static Status refuse_parent_of_model(const char *folder, Error *error) {
    if (folder_has(folder, "config.json"))
        return STATUS_OK;
    AUTO_FREE char *pattern = mem_format("%s/{*,snapshots/*}/config.json", folder);
    glob_t found;
    const bool has_model = glob(pattern, GLOB_BRACE, NULL, &found) == 0;
    if (has_model)
        error_set(error, "%.300s has no config.json; did you mean %.*s?", folder,
                  (int)(strlen(found.gl_pathv[0]) - strlen("/config.json")), found.gl_pathv[0]);
    globfree(&found);
    return has_model ? STATUS_NOT_FOUND : STATUS_OK;
}

static Status find_in_folder(const char *folder, const char *quantization, char **path,
                             Error *error) {
    AUTO_FREE char *file = NULL;
    TRY(error_within(folder, folder_choose_gguf(folder, quantization, folder, &file, error),
                     error));
    if (!file)
        TRY(refuse_parent_of_model(folder, error));
    *path = file ? mem_format("%s/%s", folder, file) : mem_format("%s", folder);
    return STATUS_OK;
}

static Status find_named(const char *text, char **path, Error *error) {
    if (folder_exists(text))
        return find_in_folder(text, NULL, path, error);
    if (file_exists(text)) {
        if (ends_with(text, ".yaml") || ends_with(text, ".yml"))
            return FAIL(error, STATUS_INVALID, "%.300s is no model; write --config before it",
                        text);
        if (!gguf_has_suffix(text) && !gguf_has_magic(text))
            return FAIL(error, STATUS_INVALID,
                        "%s is a file, and not GGUF; give the folder that holds the model's "
                        "config.json",
                        text);
        *path = gguf_part_path(text, 0);
        return STATUS_OK;
    }
    const char *quantization = find_quantization(text);
    AUTO_FREE char *folder = text_before(text, quantization);
    return folder_exists(folder) ? find_in_folder(folder, quantization, path, error) : STATUS_OK;
}

Status local_model_find(const char *text, char **path, Error *error) {
    *path = NULL;
    TRY(find_named(text, path, error));
    if (!*path || folder_exists(*path) || file_exists(*path))
        return STATUS_OK;
    error_set(error, "%s is missing; put all the parts of the model in one folder", *path);
    free(*path);
    *path = NULL;
    return STATUS_NOT_FOUND;
}

bool id_looks_local(const HubId *id) {
    const char *slash = strchr(id->repo, '/');
    AUTO_FREE char *owner = text_before(id->repo, slash ? slash + 1 : NULL);
    AUTO_FREE char *path =
        id->file ? mem_format("%s/%s", id->repo, id->file) : mem_format("%s", id->repo);
    bool is_whole;
    AUTO_FREE char *nearest = path_nearest(path, &is_whole);
    return (slash ? folder_exists(owner) : gguf_has_suffix(path)) ||
           (is_whole && (gguf_has_suffix(nearest) || folder_has(nearest, "config.json")));
}
