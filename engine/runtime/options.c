#include "engine/runtime/options.h"

#include <strings.h>

#include "engine/base/log.h"
#include "engine/offload/device.h"
#include "numa/plan.h"

enum {
    MAX_BATCH_TOKENS = 1 << 15,
    MAX_SEQUENCES = 4096,
};

// `choices` ends with NULL, and starts with the default.
static Status check_choice(const char *flag, const char *value, const char *const *choices,
                           Error *error) {
    Buffer list = {0};
    bool known = !value;
    for (; *choices && !known; choices++) {
        known = strcmp(value, *choices) == 0;
        buffer_printf(&list, "%s%s", list.size == 0 ? "" : choices[1] ? ", " : " or ", *choices);
    }
    if (!known)
        error_set(error, "%s %.40s is not supported; use %s", flag, value, list.data);
    buffer_free(&list);
    return known ? STATUS_OK : STATUS_INVALID;
}

static Status check_count(const char *flag, int value, int most, Error *error) {
    if (value >= 0 && value <= most)
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID, "%s %d is out of range; use 1 to %d", flag, value, most);
}

#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

// vLLM's flag mostly names the format that a checkpoint is stored in. That gives NULL.
static const char *translate_method(const char *method) {
    static const char *const stored[] = {
        "awq",          "awq_marlin",         "gptq",       "gptq_marlin",
        "moe_wna16",    "compressed-tensors", "auto-round", "modelopt",
        "modelopt_fp4", "modelopt_mixed",     "quark",      "mxfp4",
        "gguf",
    };
    for (size_t i = 0; i < COUNT_OF(stored); i++) {
        if (option_is(method, stored[i])) {
            log_info("--quantization %s is not needed: the tensors show their own format", method);
            return NULL;
        }
    }
    if (!option_is(method, "fp8") && !option_is(method, "experts_int8"))
        return method;
    log_info("--quantization %s is taken as int8, for matrices that are stored as floats", method);
    return "int8";
}

static Status read_quantization(const char *flag, const char *value, Quantization *quantization,
                                Error *error) {
    *quantization = option_is(value, "int8")   ? QUANTIZE_INT8
                    : option_is(value, "int4") ? QUANTIZE_INT4
                                               : QUANTIZE_NONE;
    if (value && (strspn(value, "Qq") == 1 || strncasecmp(value, "IQ", 2) == 0) &&
        strchr(value, '_'))
        return FAIL(error, STATUS_INVALID,
                    "%s %.40s names a type of GGUF; choose such a file with MODEL:%.40s, or "
                    "quantize while loading with int8 or int4",
                    flag, value, value);
    return check_choice(flag, value, CHOICES("none", "int8", "int4"), error);
}

static Status read_precision(const EngineOptions *options, Precision *precision, Error *error) {
    TRY(check_choice("--dtype", options->dtype, CHOICES("auto", "bfloat16", "float32"), error));
    precision->exact = option_is(options->dtype, "float32");
    TRY(read_quantization("--quantization", translate_method(options->quantization),
                          &precision->ffn, error));
    TRY(read_quantization("--dense-quantization", options->dense_quantization, &precision->dense,
                          error));

    TRY(offload_parse(options->offload, &precision->offload, error));

    const char *kv = options->kv_cache_dtype ? options->kv_cache_dtype : "auto";
    TRY(check_choice("--kv-cache-dtype", kv,
                     CHOICES("auto", "bfloat16", "float16", "int8", "fp8", "fp8_e4m3", "fp8_e5m2"),
                     error));
    precision->kv = strchr(kv, '8')                             ? KV_INT8
                    : option_is(kv, "auto") && precision->exact ? KV_F32
                                                                : KV_BF16;
    if (precision->kv == KV_INT8)
        log_info("--kv-cache-dtype %s: KV is stored as int8, with a scale for each %d values", kv,
                 KV_GROUP);
    return STATUS_OK;
}

static Status check_prefix_cache(const EngineOptions *options, Error *error) {
    TRY(check_choice("--prefix-reuse", options->prefix_reuse, CHOICES("exact", "approximate"),
                     error));
    if (options->no_prefix_caching &&
        (options->prefix_cache_dir || option_is(options->prefix_reuse, "approximate")))
        return FAIL(error, STATUS_INVALID,
                    "%s needs the prefix cache; leave out --no-enable-prefix-caching",
                    options->prefix_cache_dir ? "--prefix-cache-dir"
                                              : "--prefix-reuse approximate");
    if (options->prefix_cache_disk_bytes > 0 && !options->prefix_cache_dir)
        return FAIL(error, STATUS_INVALID,
                    "--prefix-cache-disk-bytes has no folder to limit; add --prefix-cache-dir");
    return check_count("--prefix-reuse-seam", options->prefix_reuse_seam, INT32_MAX, error);
}

Status engine_options_check(const EngineOptions *options, Precision *precision, Error *error) {
    TRY(check_choice("--load-format", options->load_format,
                     CHOICES("auto", "safetensors", "gguf", "dummy"), error));
    if (options->expert_imbalance != 0 && !option_is(options->load_format, "dummy"))
        return FAIL(
            error, STATUS_INVALID,
            "--expert-imbalance overrides the router, so it is only for random weights; add "
            "--load-format dummy, or leave it out");
    TRY(read_precision(options, precision, error));
    TRY(check_choice("--prefill-gemm", options->prefill_gemm, CHOICES("tessera", "onednn"), error));
    TRY(check_choice("--scheduling-policy", options->scheduling_policy, CHOICES("fcfs", "priority"),
                     error));
    TRY(check_prefix_cache(options, error));
    TRY(check_count("--threads", options->threads, MAX_THREADS, error));
    TRY(check_count("--tensor-parallel-size", options->tensor_parallel_size, INT32_MAX, error));
    TRY(check_count("--data-parallel-size", options->data_parallel_size, MAX_TEAMS, error));
    TRY(check_count("--max-model-len", options->max_model_len, INT32_MAX, error));
    TRY(check_count("--max-num-seqs", options->max_num_seqs, MAX_SEQUENCES, error));
    return check_count("--max-num-batched-tokens", options->max_num_batched_tokens,
                       MAX_BATCH_TOKENS, error);
}
