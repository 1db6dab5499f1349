#include "server/bench/lineup.h"

#include <math.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "engine/base/log.h"
#include "engine/base/sizes.h"
#include "server/bench/peer.h"
#include "server/bench/runner.h"
#include "server/cli/interrupt.h"

enum {
    MAX_VARIANTS = 8,
    GUESSED_VOCAB_SIZE = 32000, // few models have less
    PEER_SPARE_TOKENS = 8,      // llama-server ends a reply just short of a full context
    CACHED_WEIGHT_BYTES = 1 << 30,
};

// Tessera with other flags than the user's.
typedef struct {
    const char *placement;
    int one_socket_threads; // 0 takes all the sockets
} Variant;

typedef struct {
    const Lineup *lineup;
    Benchmark *benchmark;
    EngineOptions engine; // sized for the loads
    int context;          // of the longest request
    double end;
    int waiting; // engines that have not had their time yet
    Remote servers[MAX_RIVALS];
    Dataset dataset; // the first engine tokenizes it for all

    // Learnt from the first engine.
    int vocab_size, threads;
    char *gguf_file;
    Variant variants[MAX_VARIANTS];
    int variant_count;
} Session;

// Linux keeps the largest size that a process has had in memory, until it is told to forget it.
static void forget_peak_memory(void) {
    FILE *file = fopen("/proc/self/clear_refs", "we");
    if (file) {
        fputs("5", file);
        fclose(file);
    }
}

static double peak_memory(pid_t pid) {
    char line[256];
    snprintf(line, sizeof line, "/proc/%d/status", (int)pid);
    FILE *file = fopen(line, "re");
    if (!file)
        return NAN;
    double bytes = NAN;
    while (fgets(line, sizeof line, file))
        if (str_starts_with(str_from(line), STR("VmHWM:")))
            bytes = 1024 * strtod(line + strlen("VmHWM:"), NULL);
    fclose(file);
    return bytes;
}

// Each engine gets an equal part of the time that is left.
static Runner begin(Session *session, Subject *subject) {
    const double now = clock_seconds();
    return (Runner){
        .benchmark = session->benchmark,
        .subject = subject,
        .dataset = session->dataset.path ? &session->dataset : NULL,
        .vocab_size = session->vocab_size,
        .profiles = session->lineup->profiles,
        .spell_seconds = session->lineup->spell_seconds,
        .deadline = now + (session->end - now) / session->waiting--,
    };
}

static void finish(const Runner *runner, Status status, const Error *error) {
    if (status == STATUS_OK) {
        runner_note_omissions(runner);
        return;
    }
    runner->subject->failure = mem_format("%s", error->message);
    log_warning("%s: %s", runner->subject->name, error->message);
}

// The least concurrency of any load that is above `last`, or 0.
static int next_concurrency(const Benchmark *benchmark, int last) {
    for (int i = 0; i < benchmark->load_count; i++)
        if (benchmark->loads[i].concurrency > last)
            return benchmark->loads[i].concurrency;
    return 0;
}

static void measure(Runner *runner) {
    Error error;
    Status status = STATUS_OK;
    for (int n = 0; status == STATUS_OK && (n = next_concurrency(runner->benchmark, n));)
        status = runner_measure(runner, n, &error);
    finish(runner, status, &error);
}

// Tessera

static Status load_engine(const EngineOptions *options, Subject *subject, Engine **engine,
                          Error *error) {
    forget_peak_memory();
    const double start = clock_seconds();
    TRY(engine_open(options, engine, error));
    subject->load_seconds = clock_seconds() - start;
    subject->facts = engine_facts(*engine);
    return STATUS_OK;
}

// Closes the engine.
static void measure_engine(Runner *runner, Engine *engine) {
    Subject *subject = runner->subject;
    if (subject->facts.is_emulated)
        subject_note(subject, "The nodes are those of --topology, so the speeds say nothing about "
                              "such a machine.");
    if (subject->facts.weight_bytes < CACHED_WEIGHT_BYTES)
        subject_note(subject, "The weights are so small that the CPU's caches may hold them, so "
                              "the bandwidth may not be the memory's.");
    runner->engine = engine;
    measure(runner);
    subject->peak_bytes = peak_memory(getpid());
    engine_close(&runner->engine);
}

// On one socket, `layer` and `replica` are the same as `slice`; and on one node, `expert` is too.
static void plan_sweep(Session *session, Subject *first) {
    static const char *const placements[] = {"slice", "expert", "layer", "replica"};
    const EngineFacts *facts = &first->facts;
    const size_t distinct = facts->sockets > 1 ? COUNT_OF(placements) : facts->nodes > 1 ? 2 : 0;
    for (size_t i = 0; i < distinct; i++)
        if (strcmp(placements[i], facts->placement) != 0)
            session->variants[session->variant_count++] = (Variant){placements[i], 0};
    if (facts->sockets > 1)
        session->variants[session->variant_count++] =
            (Variant){"slice", facts->first_socket_threads};
    if (distinct == 0)
        subject_note(first, "On one node all placements are the same, so --sweep adds none.");
    session->waiting += session->variant_count;
}

static Status tokenize_here(const void *engine, Str text, TokenList *tokens, Error *error) {
    return engine_tokenize(engine, text, false, tokens, error);
}

static Status tokenize_there(const void *server, Str text, TokenList *tokens, Error *error) {
    return remote_tokenize(server, text, tokens, error);
}

static Status cut_prompts(Session *session, TextTokenizer *tokenize, const void *context,
                          Error *error) {
    return session->dataset.path
               ? dataset_prepare(&session->dataset, session->benchmark, tokenize, context, error)
               : STATUS_OK;
}

static Status learn_from(Session *session, const Engine *engine, Error *error) {
    const char *gguf_file = engine_gguf_file(engine);
    const int most = engine_info(engine)->token_count;
    if (session->lineup->peers.count > 0 && !gguf_file)
        return FAIL(error, STATUS_INVALID,
                    "a peer needs a GGUF file as MODEL; name one, or start the other engine "
                    "yourself and use --url");
    if (session->context > engine_info(engine)->max_model_len)
        return FAIL(error, STATUS_INVALID,
                    "--input-len and --output-len need a context of %d tokens; raise "
                    "--max-model-len, or leave it out",
                    session->context);
    if (session->lineup->vocab_size > most)
        return FAIL(error, STATUS_INVALID,
                    "--vocab-size is more than the model's %d tokens; leave it out", most);
    session->vocab_size = session->lineup->vocab_size > 0 ? session->lineup->vocab_size : most;
    session->threads = engine_facts(engine).threads;
    session->gguf_file = gguf_file ? mem_format("%s", gguf_file) : NULL;
    return cut_prompts(session, tokenize_here, engine, error);
}

// From here on a signal ends the measuring, and what there is gets reported.
static void defer_signals(void) {
    interrupt_defer(SIGINT);
    interrupt_defer(SIGTERM);
}

static Status run_first(Session *session, Error *error) {
    Subject *subject =
        benchmark_add(session->benchmark, mem_format("tessera"), mem_format("%s", ""));
    Engine *engine = NULL;
    Status status = load_engine(&session->engine, subject, &engine, error);
    if (status != STATUS_OK && session->lineup->engine.max_model_len == 0 &&
        strstr(error->message, "--max-model-len"))
        error_prefix(error, "--input-len and --output-len set --max-model-len");
    if (status != STATUS_OK || (status = learn_from(session, engine, error)) != STATUS_OK) {
        engine_close(&engine);
        return status;
    }
    if (session->lineup->sweeps)
        plan_sweep(session, subject);
    defer_signals();
    Runner runner = begin(session, subject);
    measure_engine(&runner, engine);
    return STATUS_OK;
}

static void run_variant(Session *session, Variant variant) {
    EngineOptions options = session->engine;
    const bool is_narrow = variant.one_socket_threads > 0;
    options.placement = variant.placement;
    options.tensor_parallel_size = is_narrow;
    options.data_parallel_size = 0;
    if (is_narrow)
        options.threads = variant.one_socket_threads;
    Subject *subject = benchmark_add(
        session->benchmark, mem_format("%s", is_narrow ? "1 socket" : variant.placement),
        is_narrow ? mem_format("--placement slice -tp 1 --threads %d", options.threads)
                  : mem_format("--placement %s", variant.placement));
    Runner runner = begin(session, subject);
    Engine *engine;
    Error error;
    if (!runner_has_time(&runner, session->benchmark->loads->concurrency))
        runner_note_omissions(&runner);
    else if (load_engine(&options, subject, &engine, &error) == STATUS_OK)
        measure_engine(&runner, engine);
    else // such as a copy for each socket that does not fit, which is a finding and no failure
        subject_note(subject, "It cannot run: %s.", error.message);
}

// The others

// It is started anew for each concurrency, since idle slots would slow its attention.
static Status measure_peer(Session *session, Runner *runner, const char *command, int concurrency,
                           Error *error) {
    const Load *first = session->benchmark->loads;
    const int slots = first->request_rate > 0 ? load_streams(*first) : concurrency;
    const PeerOptions options = {
        .command = command,
        .gguf_file = session->gguf_file,
        .key = session->lineup->api_key,
        .threads = session->threads,
        .slots = slots,
        .slot_tokens = ROUND_UP(session->context + PEER_SPARE_TOKENS, 256),
        .deadline = runner->deadline,
    };
    Subject *subject = runner->subject;
    log_info("%s: starting with -np %d", subject->name, slots);
    const double start = clock_seconds();
    Peer peer;
    Status status = peer_start(&peer, &options, error);
    if (status == STATUS_OK) {
        subject->load_seconds = fmin(subject->load_seconds, clock_seconds() - start);
        runner->remote = &peer.remote;
        status = runner_measure(runner, concurrency, error);
        runner->remote = NULL;
        subject->peak_bytes = fmax(subject->peak_bytes, peak_memory(peer.pid));
    }
    if (status != STATUS_OK)
        peer_quote_log(&peer, error);
    peer_stop(&peer);
    return status == STATUS_BUSY ? STATUS_OK : status;
}

static void run_peer(Session *session, size_t index) {
    const char *command = session->lineup->peers.items[index];
    Runner runner =
        begin(session, benchmark_add(session->benchmark, mem_format("peer %zu", index + 1),
                                     format_printable("%s", command)));
    Error error;
    Status status = STATUS_OK;
    for (int n = 0; status == STATUS_OK && (n = next_concurrency(session->benchmark, n));)
        if (runner_has_time(&runner, n))
            status = measure_peer(session, &runner, command, n, &error);
    finish(&runner, status, &error);
}

static void run_server(Session *session, size_t index) {
    const Remote *server = &session->servers[index];
    Runner runner = begin(
        session, benchmark_add(session->benchmark, mem_format("server %zu", index + 1),
                               format_printable("%s, model %s", server->shown, server->model)));
    runner.remote = server;
    measure(&runner);
}

// So that a slip in a flag shows at once, and not after minutes of measuring.
static Status check_rivals(Session *session, Error *error) {
    const Lineup *lineup = session->lineup;
    for (size_t i = 0; i < lineup->peers.count; i++)
        TRY(peer_check(lineup->peers.items[i], error));
    for (size_t i = 0; i < lineup->urls.count; i++) {
        Remote *server = &session->servers[i];
        TRY(remote_open(server, lineup->urls.items[i], lineup->api_key, error));
        if (remote_choose_model(server, lineup->served_model_name, error) != STATUS_OK) {
            error_prefix(error, "%s", server->shown);
            return STATUS_IO;
        }
    }
    return STATUS_OK;
}

static Status run_all(Session *session, Error *error) {
    if (session->lineup->dataset_path)
        TRY(dataset_read(&session->dataset, session->lineup->dataset_path, error));
    TRY(check_rivals(session, error));
    if (session->engine.model) {
        TRY(run_first(session, error));
    } else {
        TRY(cut_prompts(session, tokenize_there, session->servers, error));
        defer_signals();
    }
    for (int i = 0; i < session->variant_count; i++)
        run_variant(session, session->variants[i]);
    for (size_t i = 0; i < session->lineup->peers.count; i++)
        run_peer(session, i);
    for (size_t i = 0; i < session->lineup->urls.count; i++)
        run_server(session, i);
    return STATUS_OK;
}

// The caches are no larger than the loads need, and nothing is kept from one request to the next.
static void size_engine(EngineOptions *engine, int context, int concurrency) {
    if (engine->max_model_len == 0)
        engine->max_model_len = context;
    if (engine->max_num_seqs == 0)
        engine->max_num_seqs = concurrency;
    if (engine->prefix_cache_dir || engine->prefix_cache_memory_bytes > 0)
        log_info("the prefix cache's flags have no effect: a benchmark runs without it");
    engine->no_prefix_caching = true;
    engine->prefix_cache_dir = engine->prefix_reuse = NULL;
    engine->prefix_cache_memory_bytes = engine->prefix_cache_disk_bytes = 0;
    engine->prefix_reuse_seam = 0;
}

Status lineup_run(const Lineup *lineup, Benchmark *benchmark, Error *error) {
    const double start = clock_seconds();
    const Load largest = benchmark->loads[benchmark->load_count - 1];
    Session session = {
        .lineup = lineup,
        .benchmark = benchmark,
        .engine = lineup->engine,
        .context = largest.input_len + largest.output_len,
        .end = lineup->time_limit > 0 ? start + lineup->time_limit : INFINITY,
        .waiting = (lineup->engine.model != NULL) + (int)(lineup->peers.count + lineup->urls.count),
        .vocab_size = lineup->vocab_size > 0 ? lineup->vocab_size : GUESSED_VOCAB_SIZE,
    };
    size_engine(&session.engine, session.context, load_streams(largest));
    const Status status = run_all(&session, error);
    benchmark->seconds = clock_seconds() - start;
    for (size_t i = 0; i < lineup->urls.count; i++)
        remote_close(&session.servers[i]);
    dataset_free(&session.dataset);
    free(session.gguf_file);
    return status;
}
