#include "engine/load/format/scheme.h"

#include <stdlib.h>
#include <strings.h>

#include "engine/kernel/layout.h"
#include "engine/load/model_files.h"

#define FORMATS                                                                                    \
    "; use a checkpoint in BF16, FP8, compressed-tensors, GPTQ, AWQ, NVFP4, MXFP4 or GGUF"

static bool is_one_of(const Json *value, const char *const *choices) {
    for (; *choices; choices++)
        if (strcasecmp(json_string(value).data, *choices) == 0)
            return true;
    return false;
}

#define IS_ONE_OF(value, ...) is_one_of(value, (const char *const[]){__VA_ARGS__, NULL})

static Status refuse_value(const Json *member, Error *error) {
    return FAIL(error, STATUS_UNSUPPORTED, "the %s \"%.60s\" is not supported" FORMATS,
                json_key(member).data, json_string(member).data);
}

static void add_size(Scheme *scheme, int64_t named) {
    const int size = named > 0 && named < WHOLE_ROW ? (int)named : WHOLE_ROW;
    for (int i = 0; i < scheme->size_count; i++)
        if (scheme->sizes[i] == size)
            return;
    if (scheme->size_count < MAX_SCHEME_SIZES)
        scheme->sizes[scheme->size_count++] = size;
}

// Each maker nests these keys in its own way. The parser has bounded the depth.
static Status read_members(const Json *container, Scheme *scheme, Error *error) {
    JSON_FOR_EACH (member, container) {
        const Str key = json_type(container) == JSON_OBJECT ? json_key(member) : STR("");
        int64_t size;
        if (str_is(key, "input_activations") || str_is(key, "input_tensors"))
            continue;
        if ((str_is(key, "group_size") || str_is(key, "q_group_size")) &&
            json_to_int64(member, &size))
            add_size(scheme, size);
        if (str_is(key, "weight_block_size") || str_is(key, "block_structure"))
            JSON_FOR_EACH (item, member) {
                if (json_to_int64(item, &size))
                    add_size(scheme, size);
            }
        if (IS_ONE_OF(member, "channel", "tensor", "per_channel", "per_tensor",
                      "FP8_PER_CHANNEL_PER_TOKEN"))
            add_size(scheme, WHOLE_ROW);
        if (str_is(key, "scale_format") && json_type(member) == JSON_STRING &&
            !IS_ONE_OF(member, "e8m0", "float", "float32"))
            return refuse_value(member, error);
        if (str_is(key, "dtype") && IS_ONE_OF(member, "mx"))
            return refuse_value(member, error);
        TRY(read_members(member, scheme, error));
    }
    return STATUS_OK;
}

static bool is_false(const Json *value) {
    return json_type(value) == JSON_BOOL && !json_is_true(value);
}

static Status read_compressed_tensors(const Json *config, Scheme *scheme, Error *error) {
    static const char *const refused[] = {"transform_config", "sparsity_config"};
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        if (json_count(json_get(config, refused[i])) > 0)
            return FAIL(error, STATUS_UNSUPPORTED,
                        "a %s is not supported; use a checkpoint without one", refused[i]);
    const Json *groups = json_get(config, "config_groups");
    scheme->is_asymmetric = json_count(groups) > 0;
    JSON_FOR_EACH (group, groups) {
        scheme->is_asymmetric &= is_false(json_get(json_get(group, "weights"), "symmetric"));
    }
    return STATUS_OK;
}

static Status read_gptq(const Json *config, Scheme *scheme, Error *error) {
    const Json *format = json_get(config, "checkpoint_format");
    format = format ? format : json_get(config, "format");
    if (format && !IS_ONE_OF(format, "gptq", "gptq_v2"))
        return refuse_value(format, error);
    scheme->zeros_as_given = IS_ONE_OF(format, "gptq_v2");
    scheme->is_asymmetric = is_false(json_get(config, "sym"));
    return STATUS_OK;
}

static Status read_awq(const Json *config, Scheme *scheme, Error *error) {
    const Json *version = json_get(config, "version");
    scheme->is_awq = true;
    return !version || IS_ONE_OF(version, "gemm") ? STATUS_OK : refuse_value(version, error);
}

// It writes GPTQ's or AWQ's tensors. Its other packings have their own zero points.
static Status read_auto_round(const Json *config, Scheme *scheme, Error *error) {
    const Json *packing = json_get(config, "packing_format");
    scheme->is_awq = IS_ONE_OF(packing, "auto_round:auto_awq");
    if (scheme->is_awq || !is_false(json_get(config, "sym")))
        return STATUS_OK;
    return FAIL(error, STATUS_UNSUPPORTED, "asymmetric auto-round is not supported" FORMATS);
}

// `fallback` is the method of a file that need not name one.
static Status read_config(const Json *config, const char *fallback, Scheme *scheme, Error *error) {
    if (json_type(config) != JSON_OBJECT)
        return FAIL(error, STATUS_INVALID,
                    "the quantization config is not an object; download it again");
    TRY(read_members(config, scheme, error));
    const Json *named = json_get(config, "quant_method");
    const char *method = named ? json_string(named).data : fallback;
    if (strcasecmp(method, "compressed-tensors") == 0)
        return read_compressed_tensors(config, scheme, error);
    if (strcasecmp(method, "gptq") == 0)
        return read_gptq(config, scheme, error);
    if (strcasecmp(method, "awq") == 0)
        return read_awq(config, scheme, error);
    if (strcasecmp(method, "auto-round") == 0)
        return read_auto_round(config, scheme, error);
    return !named || IS_ONE_OF(named, "fp8", "modelopt", "quark") ? STATUS_OK
                                                                  : refuse_value(named, error);
}

static const Json *config_member(const Json *root) {
    const Json *config = json_get(root, "quantization_config");
    return config ? config : json_get(json_get(root, "text_config"), "quantization_config");
}

Status scheme_read(const char *model, Scheme *scheme, Error *error) {
    static const struct {
        const char *name, *method;
    } files[] = {
        {"config.json", ""},
        {"hf_quant_config.json", "modelopt"},
        {"quantize_config.json", "gptq"},
        {"quant_config.json", "awq"},
    };
    *scheme = (Scheme){0};
    Status status = STATUS_OK;
    bool found = model_is_gguf(model);
    for (size_t i = 0; i < COUNT_OF(files) && !found && status == STATUS_OK; i++) {
        Json *root;
        TRY(model_read_optional_json(model, files[i].name, &root, error));
        const Json *config = i == 0 ? config_member(root) : root;
        found = scheme->is_present = config != NULL;
        status = found ? read_config(config, files[i].method, scheme, error) : STATUS_OK;
        json_free(&root);
        if (status != STATUS_OK) {
            char *path = model_file_path(model, files[i].name);
            error_prefix(error, "%s", path);
            free(path);
        }
    }
    return status;
}
