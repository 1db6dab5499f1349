#include "engine/generate/runtime.h"

#include "engine/base/clock.h"
#include "engine/base/log.h"
#include "engine/load/hub.h"
#include "engine/load/weights.h"
#include "engine/model/onednn_prefill.h"
#include "numa/quota.h"
#include "numa/topology.h"

enum {
    DEFAULT_BATCH_TOKENS = 2048, // 64 rows for each of the 35B model's experts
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

static Status check_options(const EngineOptions *options, Error *error) {
    TRY(check_choice("--load-format", options->load_format, CHOICES("auto", "safetensors", "dummy"),
                     error));
    TRY(check_choice("--dtype", options->dtype, CHOICES("auto", "bfloat16", "float32"), error));
    TRY(check_choice("--prefill-gemm", options->prefill_gemm, CHOICES("tessera", "onednn"), error));
    TRY(check_choice("--scheduling-policy", options->scheduling_policy, CHOICES("fcfs", "priority"),
                     error));
    TRY(check_count("--threads", options->threads, MAX_THREADS, error));
    TRY(check_count("--max-model-len", options->max_model_len, INT32_MAX, error));
    TRY(check_count("--max-num-seqs", options->max_num_seqs, MAX_SEQUENCES, error));
    return check_count("--max-num-batched-tokens", options->max_num_batched_tokens,
                       MAX_BATCH_TOKENS, error);
}

static bool is(const char *value, const char *choice) {
    return value && strcmp(value, choice) == 0;
}

static Status choose_kernels(Runtime *runtime, const char *isa, Error *error) {
    Tier cap;
    TRY(tier_parse(isa ? isa : "auto", &cap, error));
    const TierChoice choice = tier_choose(cap);
    if (choice.amx_refused)
        log_warning("Linux refused AMX, so the avx512 kernels run; AMX needs Linux 5.16 or later, "
                    "and a hypervisor or sandbox that allows it");
    else if (choice.tier < cap && is(isa, tier_name(cap)))
        log_warning("this CPU cannot run --isa %s, so the %s kernels run", isa,
                    tier_name(choice.tier));
    runtime->tier = choice.tier;
    tier_kernels(choice.tier, &runtime->kernels);
    return STATUS_OK;
}

// The second call may find a newer revision, so each reads the config that it finds.
static Status fetch(Runtime *runtime, const EngineOptions *options, bool with_weights,
                    Error *error) {
    free(runtime->folder);
    runtime->folder = NULL;
    TRY(hub_resolve(options->model, options->revision, with_weights, &runtime->folder, error));
    TRY(config_read(runtime->folder, options->hf_overrides, &runtime->config, &runtime->generation,
                    error));
    return generation_customize(&runtime->generation, options->generation_config,
                                options->override_generation_config, error);
}

Status runtime_prepare(Runtime *runtime, const EngineOptions *options, Error *error) {
    TRY(check_options(options, error));
    runtime->dummy = is(options->load_format, "dummy");
    runtime->exact = is(options->dtype, "float32");
    runtime->use_onednn = is(options->prefill_gemm, "onednn");
    TRY(choose_kernels(runtime, options->isa, error));
    return fetch(runtime, options, false, error);
}

// One thread for each core. With any other number they are not pinned: the rest of the machine is
// then someone else's, and Linux knows better which cores are free.
static Status create_pool(int threads, Pool **pool, Error *error) {
    Topology topology;
    TRY(topology_discover(&topology, error));
    const int quota = quota_cpus("");
    if (threads == 0)
        threads = MIN(MIN(topology.core_count, quota), MAX_THREADS);
    const PoolShape shape = {
        .team_sizes = &threads,
        .team_count = 1,
        .cpus = threads == topology.core_count ? topology.cpus : NULL,
        .crowded = threads > MIN(topology.cpu_count, quota),
    };
    const Status status = pool_create(&shape, pool, error);
    topology_free(&topology);
    return status;
}

// Everything is sized, and checked against the memory there is, before anything large is taken.
static Status load_model(Runtime *runtime, const EngineOptions *options, const Safetensors *tensors,
                         SourceList *sources, Error *error) {
    const ModelConfig *config = &runtime->config;
    const int threads = pool_thread_count(runtime->pool);
    const int rows = options->max_num_batched_tokens > 0 ? options->max_num_batched_tokens
                                                         : DEFAULT_BATCH_TOKENS;
    TRY(tensor_table_read(config, tensors, &runtime->model, sources, error));
    Model *model = runtime->model;
    weights_place(model, sources, runtime->pool, &runtime->kernels, runtime->exact);
    runtime->cache = cache_describe(config, runtime->exact ? FLOAT_F32 : FLOAT_BF16);

    const MemoryNeeds needs = {
        .available = quota_memory_bytes(""),
        .total = quota_total_memory_bytes(""),
        .weights = model_bytes(model) + (runtime->use_onednn ? onednn_prefill_bytes(model) : 0),
        .activations = workspace_bytes(config, rows, threads),
        .page = runtime->cache.page_bytes,
        .slot = runtime->cache.slot_bytes,
    };
    Capacity *capacity = &runtime->capacity;
    TRY(capacity_plan(options, config->max_positions, needs, capacity, error));
    TRY(cache_map(&runtime->cache, capacity->page_count, capacity->max_num_seqs, error));
    TRY(workspace_create(config, rows, threads, &runtime->workspace, error));

    if (needs.weights >> 30 > 0)
        log_info("loading %.1f GiB of weights", gibibytes(needs.weights));
    TRY(weights_load(model, sources, runtime->pool, error));
    if (runtime->use_onednn)
        TRY(onednn_prefill_enable(model, &runtime->kernels, &runtime->workspace, runtime->pool,
                                  error));
    return STATUS_OK;
}

static void announce(const Runtime *runtime, const EngineOptions *options, double seconds) {
    const Capacity *capacity = &runtime->capacity;
    log_info("loaded %.2f GiB of %sweights in %.1f s; kernels: %s%s, dtype: %s, threads: %d, "
             "context: %d tokens",
             gibibytes(model_bytes(runtime->model)), runtime->dummy ? "random " : "", seconds,
             tier_name(runtime->tier), runtime->use_onednn ? " with oneDNN" : "",
             runtime->exact ? "float32" : "bfloat16", pool_thread_count(runtime->pool),
             capacity->max_model_len);
    if (options->max_model_len == 0 && capacity->max_model_len < runtime->config.max_positions)
        log_warning("the KV cache has memory for %d of the model's %d positions",
                    capacity->max_model_len, runtime->config.max_positions);
}

Status runtime_load(Runtime *runtime, const EngineOptions *options, const PoolShape *shape,
                    Error *error) {
    TRY(shape ? pool_create(shape, &runtime->pool, error)
              : create_pool(options->threads, &runtime->pool, error));
    Safetensors *tensors = NULL;
    if (!runtime->dummy) {
        TRY(fetch(runtime, options, true, error));
        TRY(safetensors_open(runtime->folder, &tensors, error));
    }

    const double start = clock_seconds();
    SourceList sources = {0};
    const Status status = load_model(runtime, options, tensors, &sources, error);
    pool_leave(); // threads that the caller starts would inherit its pinning
    free(sources.items);
    safetensors_close(&tensors);
    if (status == STATUS_OK)
        announce(runtime, options, clock_seconds() - start);
    return status;
}

void runtime_close(Runtime *runtime) {
    workspace_free(&runtime->workspace);
    cache_unmap(&runtime->cache);
    model_free(&runtime->model);
    pool_destroy(&runtime->pool);
    free(runtime->folder);
    *runtime = (Runtime){0};
}

void runtime_step(Runtime *runtime, const Batch *batch) {
    const Forward forward = {runtime->model, &runtime->kernels, &runtime->cache,
                             &runtime->workspace, runtime->pool};
    forward_run(&forward, batch);
}
