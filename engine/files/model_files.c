#include "engine/files/model_files.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/file.h"
#include "engine/base/sizes.h"
#include "engine/files/gguf_parts.h"
#include "engine/files/gguf_translate.h"

static const struct {
    const char *name;
    GgufTranslator *translate;
} translations[] = {
    {"config.json", gguf_translate_config},
    {"generation_config.json", gguf_translate_generation_config},
    {"tokenizer.json", gguf_translate_tokenizer},
    {"tokenizer_config.json", gguf_translate_tokenizer_config},
    {MODEL_TOWER_FILE, gguf_translate_tower},
};

bool model_is_gguf(const char *model) {
    return file_exists(model);
}

char *model_file_path(const char *model, const char *name) {
    return model_is_gguf(model) ? mem_format("%s", model) : mem_format("%s/%s", model, name);
}

// Reads the header anew for each file, which takes milliseconds.
static Status translate(const char *path, GgufTranslator *translator, Buffer *out, Error *error) {
    GgufModel model;
    Status status = gguf_part_open(&model.file, path, 0, &model.keys, error);
    if (status == STATUS_OK && (status = translator(&model, out, error)) != STATUS_OK)
        error_prefix(error, "%s", path);
    gguf_model_close(&model);
    return status;
}

Status model_read_file(const char *model, const char *name, size_t max_size, Buffer *out,
                       Error *error) {
    if (!model_is_gguf(model)) {
        char *path = model_file_path(model, name);
        const Status status = file_read(path, max_size, out, error);
        free(path);
        return status;
    }
    for (size_t i = 0; i < COUNT_OF(translations); i++)
        if (strcmp(name, translations[i].name) == 0)
            return translate(model, translations[i].translate, out, error);
    return FAIL(error, STATUS_NOT_FOUND, "%s has nothing like %s", model, name);
}

Status model_read_json(const char *model, const char *name, Json **root, Error *error) {
    *root = NULL;
    Buffer text = {0};
    char *path = model_file_path(model, name);
    Status status = model_read_file(model, name, JSON_MAX_BYTES, &text, error);
    if (status == STATUS_OK)
        status = json_parse_contents(path, buffer_str(&text), root, error);
    free(path);
    buffer_free(&text);
    return status;
}

Status model_read_optional_json(const char *model, const char *name, Json **root, Error *error) {
    const Status status = model_read_json(model, name, root, error);
    return status == STATUS_NOT_FOUND ? STATUS_OK : status;
}
