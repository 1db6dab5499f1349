#include "engine/files/gguf_parts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"

#define SUFFIX ".gguf"
#define NUMBERS "-%05d-of-%05d"

enum {
    DIGITS = 5,
    NUMBERS_BYTES = sizeof "-00001-of-00002" - 1,
    SUFFIX_BYTES = sizeof SUFFIX - 1,
};

bool gguf_has_suffix(const char *path) {
    const size_t size = strlen(path);
    return size >= SUFFIX_BYTES && strcasecmp(path + size - SUFFIX_BYTES, SUFFIX) == 0;
}

// 0 unless `text` is `prefix` and then exactly five digits.
static int number_after(const char *text, const char *prefix) {
    const size_t skip = strlen(prefix);
    if (strncmp(text, prefix, skip) != 0 || strspn(text + skip, "0123456789") != DIGITS)
        return 0;
    return (int)strtol(text + skip, NULL, 10);
}

GgufName gguf_name_parse(const char *path) {
    if (!gguf_has_suffix(path))
        return (GgufName){str_from(path), 0, 1};
    const Str whole = {path, strlen(path) - SUFFIX_BYTES};
    if (whole.size >= NUMBERS_BYTES) {
        const Str stem = {path, whole.size - NUMBERS_BYTES};
        const int number = number_after(path + stem.size, "-");
        const int count = number_after(path + stem.size + 1 + DIGITS, "-of-");
        if (number >= 1 && number <= count)
            return (GgufName){stem, number - 1, count};
    }
    return (GgufName){whole, 0, 1};
}

char *gguf_part_path(const char *path, int number) {
    const GgufName name = gguf_name_parse(path);
    if (number == name.number)
        return mem_format("%s", path);
    return mem_format("%.*s" NUMBERS "%s", STR_ARG(name.stem), number + 1, name.count,
                      path + name.stem.size + NUMBERS_BYTES);
}

Status gguf_part_open(TensorFile *file, const char *path, int number, GgufKeys *keys,
                      Error *error) {
    AUTO_FREE char *part = gguf_part_path(path, number);
    TRY(gguf_file_open(file, part, keys, error));

    int64_t index = gguf_integer(gguf_get(keys, "split.no"), 0);
    int64_t count = gguf_integer(gguf_get(keys, "split.count"), 0);
    if (count <= 1) { // merging parts leaves a count of 0
        index = 0;
        count = 1;
    }
    if (index == number && count == gguf_name_parse(path).count)
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID,
                "%s says that it is part %" PRIu64 " of %" PRId64 ", and its name does not; keep "
                "the published names, such as NAME-00001-of-00002.gguf",
                file->path, (uint64_t)index + 1, count);
}

Status gguf_model_open(const char *path, GgufModel *model, Error *error) {
    return gguf_part_open(&model->file, path, 0, &model->keys, error);
}

void gguf_model_close(GgufModel *model) {
    gguf_keys_free(&model->keys);
    tensor_file_close(&model->file);
}

const StoredTensor *gguf_find_tensor(const TensorFile *file, const char *name) {
    for (size_t i = 0; i < file->count; i++)
        if (strcmp(file->tensors[i].name, name) == 0)
            return &file->tensors[i];
    return NULL;
}

bool gguf_has_tensor(const GgufModel *model, const char *tensor, bool guess) {
    const int part_count = gguf_name_parse(model->file.path).count;
    bool found = gguf_find_tensor(&model->file, tensor), known = true;
    for (int number = 1; number < part_count && known && !found; number++) {
        AUTO(gguf_model_close) GgufModel part;
        known = gguf_part_open(&part.file, model->file.path, number, &part.keys, &(Error){{0}}) ==
                STATUS_OK;
        found = known && gguf_find_tensor(&part.file, tensor);
    }
    return known ? found : guess;
}
