#include "bench/programs/flags.h"

#include <getopt.h>
#include <stdio.h>

#include "engine/base/log.h"

bool bench_parse_flags(int argc, char **argv, const char *own_name, int *own,
                       EngineOptions *options) {
    const char *threads = "0", *own_text = NULL;
    const struct {
        const char *name;
        const char **value;
    } flags[] = {
        {own_name, &own_text},
        {"load-format", &options->load_format},
        {"hf-overrides", &options->hf_overrides},
        {"dtype", &options->dtype},
        {"quantization", &options->quantization},
        {"dense-quantization", &options->dense_quantization},
        {"kv-cache-dtype", &options->kv_cache_dtype},
        {"speculative-config", &options->speculative_config},
        {"offload", &options->offload},
        {"isa", &options->isa},
        {"prefill-gemm", &options->prefill_gemm},
        {"threads", &threads},
        {"placement", &options->placement},
        {"topology", &options->topology},
    };
    struct option known[COUNT_OF(flags) + 1] = {0};
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        known[i] = (struct option){flags[i].name, required_argument, NULL, 0};
    int index, found;
    while ((found = getopt_long(argc, argv, "", known, &index)) == 0)
        *flags[index].value = optarg;

    options->model = argv[optind];
    options->threads = (int)strtol(threads, NULL, 10);
    options->no_prefix_caching = true;
    *own = own_text ? (int)strtol(own_text, NULL, 10) : *own;
    if (found == -1 && optind == argc - 1 && *own > 0 && *own < 1 << 24)
        return true;
    fprintf(stderr, "usage: %s MODEL [FLAG VALUE]...\nflags:", argv[0]);
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        fprintf(stderr, " --%s", flags[i].name);
    fputc('\n', stderr);
    return false;
}

bool bench_load(Runtime *runtime, const EngineOptions *options) {
    Error error;
    const bool loaded = runtime_prepare(runtime, options, &error) == STATUS_OK &&
                        runtime_load(runtime, options, &error) == STATUS_OK;
    if (!loaded)
        log_error("%s", error.message);
    return loaded;
}
