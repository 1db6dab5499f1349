// What follows from several options together.
#include "engine/base/log.h"
#include "engine/runtime/internal.h"

Status engine_options_check(const EngineOptions *options, Error *error) {
    if (options->expert_imbalance != 0 && options->load_format != LOAD_DUMMY)
        return FAIL(
            error, STATUS_INVALID,
            "--expert-imbalance overrides the router, so it is only for random weights; add "
            "--load-format dummy, or leave it out");
    if (options->no_prefix_caching &&
        (options->prefix_cache_dir || options->prefix_reuse == REUSE_APPROXIMATE))
        return FAIL(error, STATUS_INVALID,
                    "%s needs the prefix cache; leave out --no-enable-prefix-caching",
                    options->prefix_cache_dir ? "--prefix-cache-dir"
                                              : "--prefix-reuse approximate");
    if (options->prefix_cache_disk_bytes > 0 && !options->prefix_cache_dir)
        return FAIL(error, STATUS_INVALID,
                    "--prefix-cache-disk-bytes has no folder to limit; add --prefix-cache-dir");
    const char *varies = options->offload                             ? "--offload"
                         : options->prefill_gemm == GEMM_ONEDNN       ? "--prefill-gemm onednn"
                         : options->prefix_reuse == REUSE_APPROXIMATE ? "--prefix-reuse approximate"
                                                                      : NULL;
    if (options->deterministic && varies)
        return FAIL(error, STATUS_INVALID,
                    "with %s, results depend on other requests; leave out either that, or "
                    "--deterministic and VLLM_BATCH_INVARIANT",
                    varies);
    return STATUS_OK;
}

Precision engine_options_precision(const EngineOptions *options) {
    const bool exact = options->dtype == DTYPE_FLOAT32;
    const KvType kv = options->kv_cache_dtype == KV_CACHE_INT8            ? KV_INT8
                      : options->kv_cache_dtype == KV_CACHE_AUTO && exact ? KV_F32
                                                                          : KV_BF16;
    if (kv == KV_INT8)
        log_info("--kv-cache-dtype: KV is stored as int8, with a scale for each %d values",
                 KV_GROUP);
    return (Precision){exact, options->quantization, options->dense_quantization, kv,
                       options->offload};
}
