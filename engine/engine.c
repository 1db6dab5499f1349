// Opens and closes an engine, and reports on it.
#include "engine/engine.h"

#include <malloc.h>

#include "engine/base/clock.h"
#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/internal.h"
#include "engine/model/transfer.h"
#include "engine/text/tokenizer_info.h"
#include "numa/affinity.h"

// It runs beside runtime_load, so it has its own copy of what it needs of the runtime.
typedef struct {
    Engine *engine;
    const EngineOptions *options;
    const char *folder;
    int vocab_size;
} TextOpening;

static Status open_tokenizer(const TextOpening *text, Error *error) {
    Engine *engine = text->engine;
    const Status status = tokenizer_open(text->folder, &engine->tokenizer, error);
    if (status == STATUS_NOT_FOUND && engine->runtime.may_lack_tokenizer)
        return STATUS_OK;
    TRY(status);
    if (tokenizer_size(engine->tokenizer) > text->vocab_size)
        return FAIL(error, STATUS_INVALID,
                    "the tokenizer has %d tokens, but vocab_size is %d; use the tokenizer and the "
                    "config.json that came with these weights",
                    tokenizer_size(engine->tokenizer), text->vocab_size);
    return chat_format_open(&engine->chat, text->folder, text->options, engine->tokenizer, error);
}

static Status open_text(void *context, Error *error) {
    const TextOpening *text = context;
    TRY(open_tokenizer(text, error));
    tokenizer_info_write(text->folder, text->engine->chat.template, &text->engine->tokenizer_info);
    malloc_trim(0); // or this thread's arena keeps the memory of the parsed JSON
    return STATUS_OK;
}

// A large tokenizer takes one thread about as long as the weights take many.
static Status load(Engine *engine, const EngineOptions *options, Error *error) {
    Runtime *runtime = &engine->runtime;
    TextOpening text = {engine, options, runtime->folder, runtime->config.vocab_size};
    background_start(&runtime->beside, open_text, &text);
    const Status status = runtime_load(runtime, options, error);
    TRY(background_finish(&runtime->beside, error));
    return status;
}

static bool caches_prefixes(const Capacity *capacity) {
    return capacity->prefix_bytes >= capacity->slot_bytes + capacity->page_bytes;
}

static void set_up_caches(Engine *engine, const EngineOptions *options) {
    Runtime *runtime = &engine->runtime;
    const Capacity *capacity = &runtime->capacity;
    const Replica *replica = runtime->placement->replicas;
    if (engine->disk)
        disk_set_model(engine->disk, runtime->identity, transfer_token_bytes(replica),
                       transfer_state_bytes(replica));
    if (!caches_prefixes(capacity) && !options->no_prefix_caching)
        log_warning("the prefix cache's %.1f MiB hold no prompt, so each is computed anew; raise "
                    "--prefix-cache-memory-bytes",
                    (double)capacity->prefix_bytes * 0x1p-20);
    media_connector_set_budget(&runtime->multimodal.connector, capacity->request_bytes);
    engine->constraints.budget = MIN(engine->constraints.budget, capacity->request_bytes);
}

static void add_eos_tokens(Runtime *runtime, const Tokenizer *tokenizer) {
    generation_add_eos(&runtime->generation, tokenizer_eos(tokenizer));
    const char *end_of_turn = runtime->config.family->end_of_turn;
    if (end_of_turn)
        generation_add_eos(&runtime->generation,
                           tokenizer_find_added(tokenizer, str_from(end_of_turn)));
}

static EngineInfo describe(const Engine *engine, const EngineOptions *options) {
    const Runtime *runtime = &engine->runtime;
    const Tokenizer *tokenizer = engine->tokenizer;
    return (EngineInfo){
        .vocab_size = runtime->config.vocab_size,
        .token_count = tokenizer ? tokenizer_size(tokenizer) : runtime->config.vocab_size,
        .max_model_len = runtime->capacity.max_model_len,
        .max_new_tokens = runtime->generation.max_new_tokens,
        .max_num_seqs = runtime->capacity.max_num_seqs * runtime->placement->plan.replica_count,
        .request_bytes = runtime->capacity.request_bytes,
        .store_bytes = runtime->capacity.store_bytes,
        .has_tokenizer = tokenizer != NULL,
        .splits_reasoning = engine->chat.splits_reasoning,
        .prefers_compact_json = engine->chat.settings.prefers_compact_json,
        .most_drafts = speculation_depth(&runtime->speculation),
        .caches_prefixes = caches_prefixes(&runtime->capacity),
        .takes_images = runtime->multimodal.towers[0] != NULL,
        .approximates = options->prefix_reuse == REUSE_APPROXIMATE,
        .sampling = runtime->generation.sampling,
        .eos = runtime->generation.eos,
        .eos_count = runtime->generation.eos_count,
        .placement = buffer_str(&runtime->description),
    };
}

static Status start_generators(Engine *engine, const EngineOptions *options, Error *error) {
    Runtime *runtime = &engine->runtime;
    const Tokenizer *tokenizer = engine->tokenizer;
    const GeneratorOptions generator_options = {
        .token_count = engine->info.token_count,
        .longest_chunk = options->long_prefill_token_threshold,
        .gap = options->max_token_gap,
        .by_priority = options->scheduling_policy == SCHEDULE_PRIORITY,
        .turn_start = tokenizer ? tokenizer_find_added(tokenizer, STR("<|im_start|>")) : -1,
        .seam = options->prefix_reuse_seam > 0 ? options->prefix_reuse_seam : DEFAULT_SEAM,
        .disk = engine->disk,
        .speculation = runtime->speculation,
    };
    for (int r = 0; r < runtime->placement->plan.replica_count; r++, engine->generator_count++)
        TRY(generator_start(runtime, r, generator_options, &engine->generators[r], error));
    return STATUS_OK;
}

// Close the engine even if this fails.
static Status start(const EngineOptions *options, Engine **opened, Error *error) {
    Engine *engine = *opened = mem_alloc(1, sizeof *engine);
    pthread_mutex_init(&engine->routing, NULL);
    engine->constraints = CONSTRAINT_POOL_INITIALIZER;
    Runtime *runtime = &engine->runtime;
    TRY(chat_format_configure(&engine->chat, options, error));
    TRY(runtime_prepare(runtime, options, error));
    TRY(runtime_preview(runtime, options, error));
    if (options->prefix_cache_dir)
        TRY(disk_open(options->prefix_cache_dir, options->prefix_cache_disk_bytes, &engine->disk,
                      error));
    TRY(load(engine, options, error));
    set_up_caches(engine, options);
    if (engine->tokenizer)
        add_eos_tokens(runtime, engine->tokenizer);
    engine->info = describe(engine, options);
    return start_generators(engine, options, error);
}

// An update that fails must not keep a server down. All is read again, so that no two commits mix.
static bool open_last_good(EngineOptions options, Engine **engine, const Error *why) {
    const char *fallback = hub_fallback((*engine)->runtime.files);
    if (!fallback)
        return false;
    AUTO_FREE char *commit = mem_format("%s", fallback);
    log_warning("using the cached commit %s of %s, because the latest fails: %s", commit,
                options.model, why->message);
    engine_close(engine);
    options.revision = commit;
    Error error;
    const Status status = start(&options, engine, &error);
    if (status != STATUS_OK)
        log_warning("that commit fails too: %s", error.message);
    return status == STATUS_OK;
}

Status engine_open(const EngineOptions *options, Engine **engine, Error *error) {
    const Status status = start(options, engine, error);
    if (status == STATUS_OK || open_last_good(*options, engine, error))
        return STATUS_OK;
    engine_close(engine);
    return status;
}

void engine_close(Engine **engine) {
    if (!*engine)
        return;
    for (int r = 0; r < (*engine)->generator_count; r++)
        generator_stop(&(*engine)->generators[r]);
    pthread_mutex_destroy(&(*engine)->routing);
    disk_close(&(*engine)->disk);
    runtime_close(&(*engine)->runtime);
    constraint_pool_free(&(*engine)->constraints);
    chat_format_close(&(*engine)->chat);
    tokenizer_close(&(*engine)->tokenizer);
    buffer_free(&(*engine)->tokenizer_info);
    free(*engine);
    *engine = NULL;
}

Status engine_plan(const EngineOptions *options, bool as_json, Buffer *out, Error *error) {
    AUTO(runtime_close) Runtime runtime = {0};
    TRY(runtime_prepare(&runtime, options, error));
    return runtime_report_plan(&runtime, options, as_json, out, error);
}

const EngineInfo *engine_info(const Engine *engine) {
    return &engine->info;
}

const Runtime *engine_runtime(const Engine *engine) {
    return &engine->runtime;
}

const char *engine_failure(const Engine *engine) {
    return device_failure(engine->runtime.device);
}

const char *engine_explain_error(const Engine *engine) {
    const char *failure = engine_failure(engine);
    return failure ? failure : "the model's output was not finite; check that its files are intact";
}

void engine_avoid_compute_cpus(const Engine *engine) {
    avoid_compute_cpus(&engine->runtime.placement->plan);
}

EngineStats engine_stats(Engine *engine) {
    EngineStats stats = {0};
    for (int r = 0; r < engine->generator_count; r++)
        generator_add_stats(engine->generators[r], &stats);
    if (engine->disk) {
        const DiskStats disk = disk_stats(engine->disk);
        stats.prefix.disk_bytes = disk.bytes;
        stats.prefix.disk_capacity = disk.capacity;
        stats.prefix.disk_failures = disk.failed_reads + disk.failed_writes;
    }
    return stats;
}

double engine_numa_local_ratio(Engine *engine) {
    return locality_ratio(engine->runtime.locality, clock_seconds());
}

int engine_list_running(Engine *engine, RunningRequest *requests) {
    int count = 0;
    for (int r = 0; r < engine->generator_count; r++)
        for (const int end =
                 count + generator_list_running(engine->generators[r], requests + count);
             count < end; count++)
            requests[count].id = requests[count].id * engine->generator_count + r;
    return count;
}

bool engine_reset_caches(Engine *engine) {
    for (int r = 0; r < engine->generator_count; r++)
        generator_reset_caches(engine->generators[r]);
    return !engine->disk || disk_clear(engine->disk);
}

void engine_take_routing(Engine *engine, EngineRouting *sum) {
    if (engine->runtime.config.ffn.experts == 0)
        return;
    for (int r = 0; r < engine->generator_count; r++)
        generator_take_routing(engine->generators[r], sum);
}

void engine_take_profile(Engine *engine, EngineProfile *profile) {
    *profile = (EngineProfile){0};
    for (int r = 0; r < engine->generator_count; r++)
        generator_take_profile(engine->generators[r], profile);
}
