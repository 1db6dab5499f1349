#include "engine/files/gguf_sidecar.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/sizes.h"
#include "engine/files/gguf_parts.h"

static bool begins(const char *text, const char *prefix) {
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

SidecarKind sidecar_kind(const char *path) {
    const char *name = basename(path);
    if (!gguf_has_suffix(name))
        return SIDECAR_NONE;
    if (strcasestr(name, "mmproj"))
        return SIDECAR_MMPROJ;
    if (begins(name, "mtp-"))
        return SIDECAR_MTP;
    return begins(name, "dflash-") || begins(name, "dspark-") || begins(name, "eagle3-")
               ? SIDECAR_UNUSED
               : SIDECAR_NONE;
}

// A file's name, in lower case.
typedef struct {
    char model[NAME_MAX + 1];     // its words, joined, but for those that every model's files have
    char precision[NAME_MAX + 1]; // such as "q4_k_m"; may be empty
} Name;

static bool is_precision(const char *word) {
    static const char *const prefixes[] = {"q", "iq", "tq", "f", "bf", "fp", "mxfp", "nvfp"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (begins(word, prefixes[i]) && isdigit((unsigned char)word[strlen(prefixes[i])]))
            return true;
    return false;
}

static Name parse_name(const char *path) {
    const Str stem = gguf_name_parse(basename(path)).stem;
    char words[NAME_MAX + 1] = {0}, *rest = words;
    for (size_t i = 0; i < MIN(stem.size, NAME_MAX); i++)
        words[i] = (char)tolower((unsigned char)stem.data[i]);
    Name name = {{0}, {0}};
    char *end = name.model;
    for (const char *word; (word = strsep(&rest, "-. "));) {
        if (is_precision(word))
            memcpy(name.precision, word, strlen(word) + 1);
        else if (!IS_AMONG(word, "mmproj", "mtp", "model", "ud", "i1"))
            end = mempcpy(end, word, strlen(word));
    }
    return name;
}

bool sidecar_is_named_for(const char *path, const char *model) {
    const Name ours = parse_name(path), theirs = parse_name(model);
    return *ours.model && strcmp(ours.model, theirs.model) == 0;
}

bool sidecar_names_no_model(const char *path) {
    const Name name = parse_name(path);
    return !*name.model;
}

// How much of the model's path is a folder that holds the sidecar too, or -1.
static int shared_folder(const char *path, const char *model) {
    const size_t mtp = strlen("MTP/");
    size_t size = (size_t)(basename(path) - path);
    if (strncmp(path, model, size) != 0 && size >= mtp && begins(path + size - mtp, "MTP/") &&
        (size == mtp || path[size - mtp - 1] == '/'))
        size -= mtp;
    return strncmp(path, model, size) == 0 ? (int)size : -1;
}

static int bits_of(const Name *name) {
    const long bits = strtol(name->precision + strcspn(name->precision, "0123456789"), NULL, 10);
    return (int)MIN(bits, 64);
}

// Lower is better. A tower is published in BF16, and runs in it. A head should cost what the
// model's own layers do.
static int precision_rank(SidecarKind kind, const Name *name, const Name *model) {
    static const char *const towers[] = {"bf16", "f16", "", "f32", "q8_0"};
    if (kind == SIDECAR_MTP)
        return strcmp(name->precision, model->precision) == 0
                   ? 0
                   : 1 + abs(bits_of(name) - bits_of(model));
    size_t rank = 0;
    while (rank < COUNT_OF(towers) && strcmp(name->precision, towers[rank]) != 0)
        rank++;
    return (int)rank;
}

// The converter puts the number of parameters into a model's name, and not into its sidecars'.
static int name_rank(const Name *name, const Name *model) {
    if (!*name->model)
        return 1;
    return strcmp(model->model, name->model) == 0 ? 0 : begins(model->model, name->model) ? 2 : 3;
}

// `context` points to the model's path.
static int compare_sidecars(const void *a, const void *b, void *context) {
    const char *model = *(const char **)context, *paths[] = {*(char *const *)a, *(char *const *)b};
    const Name model_name = parse_name(model);
    int ranks[2][3];
    for (int i = 0; i < 2; i++) {
        const Name name = parse_name(paths[i]);
        ranks[i][0] = name_rank(&name, &model_name);
        ranks[i][1] = -shared_folder(paths[i], model);
        ranks[i][2] = precision_rank(sidecar_kind(paths[i]), &name, &model_name);
    }
    for (size_t i = 0; i < COUNT_OF(*ranks); i++)
        if (ranks[0][i] != ranks[1][i])
            return ranks[0][i] - ranks[1][i];
    return strcmp(paths[0], paths[1]);
}

size_t sidecars_rank(const char *model, SidecarKind kind, char **paths, size_t count) {
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        char *path = paths[i];
        if (sidecar_kind(path) == kind && gguf_name_parse(path).count == 1 &&
            shared_folder(path, model) >= 0) {
            paths[i] = paths[found];
            paths[found++] = path;
        }
    }
    if (found > 0)
        qsort_r(paths, found, sizeof *paths, compare_sidecars, &model);
    return found;
}
