#include "engine/load/config/quantization_config.h"

#include <strings.h>

#include "engine/files/model_files.h"
#include "engine/kernel/layout.h"
#include "engine/load/config/config.h"
#include "engine/load/config/fields.h"

#define FORMATS                                                                                    \
    "; use a checkpoint in BF16, FP8, compressed-tensors, GPTQ, AWQ, NVFP4, MXFP4 or GGUF"

// As is_among, for a value in any case.
static bool is_named(const Json *value, const char *const *choices) {
    for (; *choices; choices++)
        if (strcasecmp(json_string(value).data, *choices) == 0)
            return true;
    return false;
}

#define IS_NAMED(value, ...) is_named(value, (const char *const[]){__VA_ARGS__, NULL})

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

static bool is_width(Str key, const Json *member, int64_t *bits) {
    return IS_AMONG(key.data, "bits", "num_bits", "w_bit") && json_to_int64(member, bits);
}

// compressed-tensors' "weight" and "static" leave the groups as they are. True once meant "group".
static bool is_group_order(const Json *actorder) {
    return json_is_true(actorder) || IS_NAMED(actorder, "group", "dynamic");
}

// As a number, or in the name of a method or a type. 0 if the member does not say.
static int named_bits(Str key, const Json *member) {
    int64_t bits;
    if (is_width(key, member, &bits))
        return bits == 4 || bits == 8 ? (int)bits : 0;
    if (!IS_AMONG(key.data, "quant_method", "quant_algo", "dtype"))
        return 0;
    const char *name = json_string(member).data;
    if (strcasestr(name, "fp4") || strcasestr(name, "int4") || strcasestr(name, "w4"))
        return 4;
    return strcasestr(name, "fp8") || strcasestr(name, "int8") ? 8 : 0;
}

// Each maker nests these keys in its own way. The parser has bounded the depth.
static Status read_members(const Json *container, Scheme *scheme, Error *error) {
    JSON_FOR_EACH (member, container) {
        const Str key = json_type(container) == JSON_OBJECT ? json_key(member) : STR("");
        int64_t size;
        if (STR_IS_ANY(key, "input_activations", "input_tensors"))
            continue;
        if (!str_is(json_key(container), "kv_cache_scheme"))
            scheme->bits = MAX(scheme->bits, named_bits(key, member));
        if (is_width(key, member, &size) && size > 0 && size <= 8)
            scheme->widths |= 1U << size;
        if (IS_AMONG(key.data, "desc_act", "actorder") && is_group_order(member))
            scheme->act_order = ACT_ORDER_SOME;
        if (STR_IS_ANY(key, "group_size", "q_group_size") && json_to_int64(member, &size))
            add_size(scheme, size);
        if (STR_IS_ANY(key, "weight_block_size", "block_structure"))
            JSON_FOR_EACH (item, member) {
                if (json_to_int64(item, &size))
                    add_size(scheme, size);
            }
        if (IS_NAMED(member, "channel", "tensor", "per_channel", "per_tensor",
                     "FP8_PER_CHANNEL_PER_TOKEN"))
            add_size(scheme, WHOLE_ROW);
        if (str_is(key, "scale_format") && json_type(member) == JSON_STRING &&
            !IS_NAMED(member, "e8m0", "float", "float32"))
            return refuse_value(member, error);
        if (str_is(key, "dtype") && IS_NAMED(member, "mx"))
            return refuse_value(member, error);
        if (str_is(key, "data_type") && str_starts_with(json_string(member), STR("mx_int")))
            return refuse_value(member, error); // AutoRound's, whose tensors look like MXFP4's
        TRY(read_members(member, scheme, error));
    }
    return STATUS_OK;
}

// SpinQuant's R1 may be folded into the weights, and R2 always is. The others turn activations.
static bool rotates_online(const Json *spinquant, bool is_online_by_default) {
    const Json *online = json_get(spinquant, "online_r1_rotation");
    return (!json_is_false(json_get(spinquant, "r1")) &&
            (online ? !json_is_false(online) : is_online_by_default)) ||
           json_is_true(json_get(spinquant, "r3")) || json_is_true(json_get(spinquant, "r4"));
}

static bool is_set(const Json *value) {
    return json_count(value) > 0 || json_string(value).size > 0 || json_is_true(value);
}

// Whether the weights are right only with more work at run time. Often no tensor shows that.
static bool needs_transform(const Json *member) {
    const Str key = json_key(member);
    if (str_is(key, "spinquant_config")) // AutoRound
        return is_set(member) && rotates_online(member, true);
    if (str_is(key, "algo_config")) { // Quark: a list, or one
        JSON_FOR_EACH_OR_ONE (algorithm, member)
            if (IS_NAMED(json_get(algorithm, "name"), "rotation", "quarot") &&
                rotates_online(algorithm, false))
                return true;
    }
    return is_set(member) &&
           IS_AMONG(key.data, "transform_config", "sparsity_config", // compressed-tensors
                    "rotation_config", "hadamard_config",            // AutoRound
                    "rotation", "adapter");                          // GPTQModel
}

// A writer may put these into another maker's config, so the method does not matter.
static Status refuse_transforms(const Json *config, Error *error) {
    JSON_FOR_EACH (member, json_type(config) == JSON_OBJECT ? config : NULL)
        if (needs_transform(member))
            return FAIL(error, STATUS_UNSUPPORTED,
                        "its %s changes how the weights are used, which is not implemented; use a "
                        "checkpoint that was made without it",
                        json_key(member).data);
    return STATUS_OK;
}

static void read_compressed_tensors(const Json *config, Scheme *scheme) {
    const Json *groups = json_get(config, "config_groups");
    scheme->is_asymmetric = json_count(groups) > 0;
    bool are_all_ordered = json_count(groups) > 0;
    JSON_FOR_EACH (group, groups) {
        const Json *weights = json_get(group, "weights");
        scheme->is_asymmetric &= json_is_false(json_get(weights, "symmetric"));
        are_all_ordered &= is_group_order(json_get(weights, "actorder"));
    }
    if (are_all_ordered)
        scheme->act_order = ACT_ORDER_ALL;
}

static Status read_gptq(const Json *config, Scheme *scheme, Error *error) {
    const Json *format = json_get(config, "checkpoint_format");
    format = format ? format : json_get(config, "format");
    if (format && !IS_NAMED(format, "gptq", "gptq_v2"))
        return refuse_value(format, error);
    scheme->zeros_as_given = IS_NAMED(format, "gptq_v2");
    scheme->is_asymmetric = json_is_false(json_get(config, "sym"));
    if (json_is_true(json_get(config, "desc_act"))) // static groups are fixed before the sorting
        scheme->act_order =
            json_is_true(json_get(config, "static_groups")) ? ACT_ORDER_SOME : ACT_ORDER_ALL;
    return STATUS_OK;
}

static Status read_awq(const Json *config, Scheme *scheme, Error *error) {
    const Json *version = json_get(config, "version");
    scheme->is_awq = true;
    return !version || IS_NAMED(version, "gemm") ? STATUS_OK : refuse_value(version, error);
}

// It writes GPTQ's or AWQ's tensors. Its other packings have their own zero points.
static Status read_auto_round(const Json *config, Scheme *scheme, Error *error) {
    const Json *packing = json_get(config, "packing_format");
    scheme->is_awq = IS_NAMED(packing, "auto_round:auto_awq");
    if (scheme->is_awq || !json_is_false(json_get(config, "sym")))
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
    if (strcasecmp(method, "compressed-tensors") == 0) {
        read_compressed_tensors(config, scheme);
        return STATUS_OK;
    }
    if (strcasecmp(method, "gptq") == 0)
        return read_gptq(config, scheme, error);
    if (strcasecmp(method, "awq") == 0)
        return read_awq(config, scheme, error);
    if (strcasecmp(method, "auto-round") == 0)
        return read_auto_round(config, scheme, error);
    return !named || IS_NAMED(named, "fp8", "modelopt", "quark") ? STATUS_OK
                                                                 : refuse_value(named, error);
}

static const Json *config_member(const Json *root) {
    const Fields fields = {.objects = {root, json_get(root, "text_config")}};
    const Json *config = field(&fields, "quantization_config");
    return config ? config : field(&fields, "compression_config"); // its name in older files
}

// The first config that is found is read, but any of them may name a transform.
static Status read_file(const Json *root, const Json *config, const char *method, Scheme *scheme,
                        Error *error) {
    TRY(refuse_transforms(root, error));
    TRY(refuse_transforms(config, error));
    if (!config || scheme->is_present)
        return STATUS_OK;
    scheme->is_present = true;
    return read_config(config, method, scheme, error);
}

Status scheme_read(const char *model, const Json *overrides, Scheme *scheme, Error *error) {
    static const struct {
        const char *name, *method;
    } files[] = {
        {"config.json", ""},
        {"hf_quant_config.json", "modelopt"},
        {"quantize_config.json", "gptq"},
        {"quant_config.json", "awq"},
    };
    *scheme = (Scheme){0};
    for (size_t i = 0; i < COUNT_OF(files) && !model_is_gguf(model); i++) {
        AUTO(json_free) Json *root = NULL;
        TRY(i == 0 ? config_read_json(model, overrides, &root, error)
                   : model_read_optional_json(model, files[i].name, &root, error));
        const Status status =
            read_file(root, i == 0 ? config_member(root) : root, files[i].method, scheme, error);
        TRY(model_file_explain(model, files[i].name, status, error));
    }
    return STATUS_OK;
}
