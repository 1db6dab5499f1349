#include "engine/files/gguf_choose.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/file.h"
#include "engine/base/memory.h"
#include "engine/base/sizes.h"
#include "engine/files/gguf_parts.h"

enum {
    SCANNED_LEVELS = 2,
    MAX_LIST_BYTES = 480, // leaves room in an Error for the rest
};

// How well a name fits a quantization.
typedef enum {
    MATCHES_NOT,
    MATCHES_INSIDE, // Q4_K_M in NAME-UD-Q4_K_M.gguf, or in NAME-Q4_K_M-v2.gguf
    MATCHES_WHOLE,
} NameMatch;

static void add_any(PathList *files, const char *path) {
    path_list_add(files, mem_format("%s", path));
}

void gguf_files_add(PathList *files, const char *path) {
    const Str stem = gguf_name_parse(path).stem;
    const bool is_imatrix =
        str_ends_with(stem, STR("imatrix")) || starts_with(basename(path), "imatrix");
    if (!gguf_has_suffix(path) || sidecar_kind(path) != SIDECAR_NONE || is_imatrix ||
        !path_stays_inside(str_from(path)))
        return;
    path_list_add(files, gguf_part_path(path, 0));
}

// The first `skip` bytes of a path are those of the top folder and its slash.
static void scan(PathList *files, void (*add)(PathList *, const char *), const char *folder,
                 size_t skip, int levels) {
    DIR *entries = opendir(folder);
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        if (entry->d_name[0] == '.')
            continue;
        AUTO_FREE char *path = mem_format("%s/%s", folder, entry->d_name);
        if (file_exists(path))
            add(files, path + skip);
        else if (levels > 0)
            scan(files, add, path, skip, levels - 1);
    }
    if (entries)
        closedir(entries);
}

void gguf_files_scan(PathList *files, const char *folder) {
    scan(files, gguf_files_add, folder, strlen(folder) + 1, SCANNED_LEVELS);
}

bool gguf_folder_has_sidecar(const char *folder, const char *model, SidecarKind kind) {
    AUTO(path_list_free) PathList files = {0};
    scan(&files, add_any, folder, strlen(folder) + 1, SCANNED_LEVELS);
    return sidecars_rank(model, kind, files.paths, files.count) > 0;
}

// The parts of a model were all added as its first.
static void sort_distinct(PathList *files) {
    if (files->count > 0)
        qsort(files->paths, files->count, sizeof(char *), compare_c_strings);
    size_t kept = 0;
    for (size_t i = 0; i < files->count; i++) {
        if (kept > 0 && strcmp(files->paths[i], files->paths[kept - 1]) == 0)
            free(files->paths[i]);
        else
            files->paths[kept++] = files->paths[i];
    }
    files->count = kept;
}

// The last word of the name, with Unsloth's "UD-" if that comes before it.
static Str quantization_of(const char *path) {
    const Str stem = gguf_name_parse(path).stem;
    size_t begin = stem.size;
    while (begin > 0 && !strchr("-./", stem.data[begin - 1]))
        begin--;
    if (str_ends_with(str_slice(stem, 0, begin), STR("-UD-")))
        begin -= strlen("UD-");
    return str_rest(stem, begin);
}

static NameMatch match(const char *path, const char *quantization) {
    if (!quantization || str_equal_but_for_case(quantization_of(path), str_from(quantization)))
        return MATCHES_WHOLE;
    const size_t size = strlen(quantization);
    for (const char *at = path; *at && (at = strcasestr(at, quantization)); at++)
        if ((at == path || strchr("-./_", at[-1])) && at[size] && strchr("-./", at[size]))
            return MATCHES_INSIDE;
    return MATCHES_NOT;
}

// Quantizations are shorter than paths, but will do only if no two are alike.
static bool quantizations_differ(const PathList *files) {
    for (size_t i = 0; i < MIN(files->count, MAX_LIST_BYTES); i++)
        for (size_t j = 0; j < files->count; j++)
            if (i != j && str_equal_but_for_case(quantization_of(files->paths[i]),
                                                 quantization_of(files->paths[j])))
                return false;
    return true;
}

// Adds the remedy, with the models that fit no worse than `least`.
static void list_choices(const PathList *files, const char *quantization, NameMatch least,
                         const char *place, Error *error) {
    const bool by_quantization = quantizations_differ(files);
    AUTO(buffer_free) Buffer list = {0};
    size_t left_out = 0;
    for (size_t i = 0; i < files->count; i++) {
        const char *path = files->paths[i];
        const Str choice = by_quantization ? quantization_of(path) : str_from(path);
        if (match(path, quantization) < least)
            continue;
        if (list.size + choice.size > MAX_LIST_BYTES)
            left_out++;
        else
            buffer_printf(&list, "%s%.*s", list.size > 0 ? ", " : "", STR_ARG(choice));
    }
    if (left_out > 0)
        buffer_printf(&list, " and %zu more", left_out);
    error_set(error, "%s; give %.100s%s, with one of %s", error->message, place,
              by_quantization ? ":QUANTIZATION" : "/FILE", buffer_str(&list).data);
}

Status gguf_files_choose(PathList *files, const char *quantization, const char *place, char **path,
                         Error *error) {
    if (files->count == 0)
        return FAIL(error, STATUS_NOT_FOUND,
                    "there is no GGUF model; leave out the quantization, or name another model");
    sort_distinct(files);
    NameMatch best = MATCHES_NOT;
    size_t chosen = 0, ties = 0;
    for (size_t i = 0; i < files->count; i++) {
        const NameMatch this = match(files->paths[i], quantization);
        ties = this > best ? 1 : ties + (this == best);
        if (this > best) {
            best = this;
            chosen = i;
        }
    }
    if (best != MATCHES_NOT && ties == 1) {
        *path = mem_format("%s", files->paths[chosen]);
        return STATUS_OK;
    }
    if (best == MATCHES_NOT)
        error_set(error, "no GGUF model is named for %.40s", quantization);
    else
        error_set(error, "there are %zu GGUF models to choose from", ties);
    list_choices(files, quantization, best, place, error);
    return best == MATCHES_NOT ? STATUS_NOT_FOUND : STATUS_INVALID;
}
