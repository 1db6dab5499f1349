#include "bench/suite/suite.h"

#include <math.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "bench/load/peak_memory.h"
#include "bench/load/peer.h"
#include "bench/suite/headline.h"
#include "bench/suite/runner.h"
#include "bench/suite/sweep.h"
#include "engine/base/clock.h"
#include "engine/base/interrupt.h"
#include "engine/base/log.h"
#include "engine/base/sizes.h"

enum {
    GUESSED_VOCAB_SIZE = 32000, // few models have less
    PEER_SPARE_TOKENS = 8,      // llama-server ends a reply just short of a full context
    CACHED_WEIGHT_BYTES = 1 << 30,
};

typedef struct {
    const Suite *suite;
    Benchmark *benchmark;
    EngineOptions engine; // sized for the loads
    double end;
    int waiting; // engines that have not had their time yet
    Remote servers[MAX_RIVALS];
    Dataset dataset; // the first engine tokenizes it for all

    // Learnt from the first engine.
    int vocab_size, threads, sockets;
    char *gguf_file;
    Variant variants[MAX_VARIANTS];
    int variant_count;
} Session;

// One engine's turn.
typedef struct {
    const Session *session;
    Runner *runner;
    EngineOptions options; // of Tessera
    const char *command;   // of a peer
} Turn;

static int longest_context(const Benchmark *benchmark) {
    return largest_load(benchmark).input_len + largest_load(benchmark).output_len;
}

EngineOptions suite_size_engine(const Suite *suite, const Benchmark *benchmark) {
    EngineOptions engine = suite->engine;
    if (engine.max_model_len == 0)
        engine.max_model_len = longest_context(benchmark);
    if (engine.max_num_seqs == 0)
        engine.max_num_seqs = load_streams(largest_load(benchmark));
    if (engine.prefix_cache_dir || engine.prefix_cache_memory_bytes > 0)
        log_info("the prefix cache's flags have no effect: a benchmark runs without it");
    engine.no_prefix_caching = engine.no_default_drafts = true;
    engine.prefix_cache_dir = NULL;
    engine.prefix_reuse = REUSE_EXACT;
    engine.prefix_cache_memory_bytes = engine.prefix_cache_disk_bytes = 0;
    engine.prefix_reuse_seam = 0;
    return engine;
}

Status suite_check_context(const Benchmark *benchmark, int max_model_len, Error *error) {
    if (longest_context(benchmark) <= max_model_len)
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID,
                "--input-len and --output-len need a context of %d tokens; raise --max-model-len, "
                "or leave it out",
                longest_context(benchmark));
}

void suite_defer_signals(void) {
    interrupt_defer(SIGINT);
    interrupt_defer(SIGTERM);
}

// Each engine gets an equal part of the time that is left.
static Runner begin(Session *session, Subject *subject) {
    const double now = clock_seconds(), part = (session->end - now) / session->waiting--;
    return (Runner){
        .benchmark = session->benchmark,
        .subject = subject,
        .dataset = session->dataset.path ? &session->dataset : NULL,
        .vocab_size = session->vocab_size,
        .profiles = session->suite->profiles,
        .spell_seconds = session->suite->spell_seconds,
        .deadline = now + part,
        .search_seconds = session->benchmark->searches && isfinite(part) ? part / 2 : 0,
    };
}

// A failure in the benchmark's own loads is the engine's. Without one, the search follows them.
static void finish(const Runner *runner, Status status, const Error *error, const Prober *prober) {
    if (status == STATUS_OK) {
        headline_search(runner->benchmark, runner->subject, prober);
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

static Status measure(Runner *runner, Error *error) {
    for (int n = 0; (n = next_concurrency(runner->benchmark, n));)
        TRY(runner_measure(runner, n, error));
    return STATUS_OK;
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

// The engine is loaded again for a load that it is too small for, so that no load is measured with
// caches that only a larger one needs.
static Status probe_engine(void *context, int index, int repeats, Error *error) {
    const Turn *turn = context;
    Runner *runner = turn->runner;
    const EngineFacts *facts = &runner->subject->facts;
    const Load load = runner->subject->results[index].load;
    const EngineInfo *info = runner->engine ? engine_info(runner->engine) : NULL;
    if (runner_may_probe(runner, index) &&
        (!info || info->max_num_seqs < load.concurrency ||
         info->max_model_len < load.input_len + load.output_len)) {
        const EngineOptions *given = &turn->session->suite->engine;
        EngineOptions options = turn->options;
        options.placement = facts->placement;
        if (given->max_num_seqs == 0)
            options.max_num_seqs = CEIL_DIV(load.concurrency, facts->replicas);
        if (given->max_model_len == 0)
            options.max_model_len = load.input_len + load.output_len;
        log_info("%s: loading again, for %d streams", runner->subject->name, load.concurrency);
        engine_close(&runner->engine);
        TRY(engine_open(&options, &runner->engine, error));
    }
    return runner->engine ? runner_probe(runner, index, repeats, error) : STATUS_OK;
}

// Closes the engine, which was opened with `options`.
static void measure_engine(const Session *session, Runner *runner, const EngineOptions *options,
                           Engine *engine) {
    Subject *subject = runner->subject;
    if (subject->facts.is_emulated)
        subject_note(subject, "The nodes are those of --topology, so the speeds say nothing about "
                              "such a machine.");
    if (subject->facts.weight_bytes < CACHED_WEIGHT_BYTES)
        subject_note(subject, "The weights are so small that the CPU's caches may hold them, so "
                              "the bandwidth may not be the memory's.");
    runner->engine = engine;
    Error error;
    const Status status = measure(runner, &error);
    subject->peak_bytes = peak_memory(getpid());
    const EngineOptions *given = &session->suite->engine;
    const Prober prober = {probe_engine, &(Turn){session, runner, .options = *options},
                           most_streams(given, subject->facts.replicas), given->max_model_len};
    finish(runner, status, &error, &prober);
    engine_close(&runner->engine);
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
    if (session->suite->peers.count > 0 && !gguf_file)
        return FAIL(error, STATUS_INVALID,
                    "a peer needs a GGUF file as MODEL; name one, or start the other engine "
                    "yourself and use --url");
    TRY(suite_check_context(session->benchmark, engine_info(engine)->max_model_len, error));
    if (session->suite->vocab_size > most)
        return FAIL(error, STATUS_INVALID,
                    "--vocab-size is more than the model's %d tokens; leave it out", most);
    session->vocab_size = session->suite->vocab_size > 0 ? session->suite->vocab_size : most;
    session->threads = engine_facts(engine).threads;
    session->sockets = engine_facts(engine).sockets;
    session->gguf_file = gguf_file ? mem_format("%s", gguf_file) : NULL;
    return cut_prompts(session, tokenize_here, engine, error);
}

static Status run_first(Session *session, Error *error) {
    Subject *subject =
        benchmark_add(session->benchmark, mem_format("tessera"), mem_format("%s", ""));
    Engine *engine = NULL;
    Status status = load_engine(&session->engine, subject, &engine, error);
    if (status != STATUS_OK && session->suite->engine.max_model_len == 0 &&
        strstr(error->message, "--max-model-len"))
        error_prefix(error, "--input-len and --output-len set --max-model-len");
    if (status != STATUS_OK || (status = learn_from(session, engine, error)) != STATUS_OK) {
        engine_close(&engine);
        return status;
    }
    if (session->suite->sweeps)
        session->variant_count = sweep_plan(subject, session->variants);
    session->waiting += session->variant_count;
    suite_defer_signals();
    Runner runner = begin(session, subject);
    measure_engine(session, &runner, &session->engine, engine);
    return STATUS_OK;
}

static void run_variant(Session *session, Variant variant) {
    EngineOptions options = session->engine;
    Subject *subject = sweep_add(session->benchmark, variant, &options);
    Runner runner = begin(session, subject);
    Engine *engine;
    Error error;
    if (!runner_has_time(&runner, session->benchmark->loads->concurrency))
        runner_note_omissions(&runner);
    else if (load_engine(&options, subject, &engine, &error) == STATUS_OK)
        measure_engine(session, &runner, &options, engine);
    else // such as a copy for each socket that does not fit, which is a finding and no failure
        subject_note(subject, "It cannot run: %s.", error.message);
}

// The others

static Prober rival_prober(Turn *turn, Status (*probe)(void *, int, int, Error *)) {
    const EngineOptions *given = &turn->session->suite->engine;
    return (Prober){probe, turn, MIN(most_streams(given, 1), MAX_CONCURRENCY),
                    given->max_model_len};
}

// It is started anew for each concurrency, since idle slots would slow its attention. Call
// stop_peer even if this fails.
static Status start_peer(const Turn *turn, int slots, int context, Peer *peer, Error *error) {
    const PeerOptions options = {
        .command = turn->command,
        .gguf_file = turn->session->gguf_file,
        .key = turn->session->suite->api_key,
        .threads = turn->session->threads,
        .slots = slots,
        .slot_tokens = ROUND_UP(context + PEER_SPARE_TOKENS, 256),
        .deadline = turn->runner->deadline,
    };
    Subject *subject = turn->runner->subject;
    log_info("%s: starting with -np %d", subject->name, slots);
    const double start = clock_seconds();
    TRY(peer_start(peer, &options, error));
    subject->load_seconds = fmin(subject->load_seconds, clock_seconds() - start);
    turn->runner->remote = &peer->remote;
    return STATUS_OK;
}

static Status stop_peer(const Turn *turn, Peer *peer, Status status, Error *error) {
    turn->runner->remote = NULL;
    if (status != STATUS_OK)
        peer_quote_log(peer, error);
    peer_stop(peer);
    return status == STATUS_BUSY ? STATUS_OK : status;
}

static Status measure_peer(const Turn *turn, int concurrency, Error *error) {
    const Load *first = turn->session->benchmark->loads;
    const int slots = first->request_rate > 0 ? load_streams(*first) : concurrency;
    Subject *subject = turn->runner->subject;
    Peer peer;
    Status status =
        start_peer(turn, slots, longest_context(turn->session->benchmark), &peer, error);
    if (status == STATUS_OK) {
        status = runner_measure(turn->runner, concurrency, error);
        subject->peak_bytes = fmax(subject->peak_bytes, peak_memory(peer.pid));
    }
    return stop_peer(turn, &peer, status, error);
}

static Status probe_peer(void *context, int index, int repeats, Error *error) {
    const Turn *turn = context;
    const Load load = turn->runner->subject->results[index].load;
    if (!runner_may_probe(turn->runner, index))
        return STATUS_OK;
    Peer peer;
    Status status =
        start_peer(turn, load.concurrency, load.input_len + load.output_len, &peer, error);
    if (status == STATUS_OK)
        status = runner_probe(turn->runner, index, repeats, error);
    return stop_peer(turn, &peer, status, error);
}

static void run_peer(Session *session, size_t index) {
    const char *command = session->suite->peers.items[index];
    Runner runner =
        begin(session, benchmark_add(session->benchmark, mem_format("peer %zu", index + 1),
                                     format_printable("%s", command)));
    runner.subject->facts.sockets = session->sockets;
    Turn turn = {session, &runner, .command = command};
    Error error;
    Status status = STATUS_OK;
    for (int n = 0; status == STATUS_OK && (n = next_concurrency(session->benchmark, n));)
        if (runner_has_time(&runner, n))
            status = measure_peer(&turn, n, &error);
    const Prober prober = rival_prober(&turn, probe_peer);
    finish(&runner, status, &error, &prober);
}

static Status probe_server(void *turn, int index, int repeats, Error *error) {
    return runner_probe(((Turn *)turn)->runner, index, repeats, error);
}

static void run_server(Session *session, size_t index) {
    const Remote *server = &session->servers[index];
    Runner runner = begin(
        session, benchmark_add(session->benchmark, mem_format("server %zu", index + 1),
                               format_printable("%s, model %s", server->shown, server->model)));
    runner.remote = server;
    runner.subject->is_url = true;
    runner.subject->facts.sockets = session->suite->url_sockets;
    Turn turn = {.session = session, .runner = &runner};
    const Prober prober = rival_prober(&turn, probe_server);
    Error error;
    finish(&runner, measure(&runner, &error), &error, &prober);
}

// So that a slip in a flag shows at once, and not after minutes of measuring.
static Status check_rivals(Session *session, Error *error) {
    const Suite *suite = session->suite;
    for (size_t i = 0; i < suite->peers.count; i++)
        TRY(peer_check(suite->peers.items[i], error));
    for (size_t i = 0; i < suite->urls.count; i++) {
        Remote *server = &session->servers[i];
        TRY(remote_open(server, suite->urls.items[i], suite->api_key, error));
        if (remote_choose_model(server, suite->served_model_name, error) != STATUS_OK) {
            error_prefix(error, "%s", server->shown);
            return STATUS_IO;
        }
    }
    return STATUS_OK;
}

static Status run_all(Session *session, Error *error) {
    if (session->suite->dataset_path)
        TRY(dataset_read(&session->dataset, session->suite->dataset_path, error));
    TRY(check_rivals(session, error));
    if (session->engine.model) {
        TRY(run_first(session, error));
    } else {
        TRY(cut_prompts(session, tokenize_there, session->servers, error));
        suite_defer_signals();
    }
    for (int i = 0; i < session->variant_count; i++)
        run_variant(session, session->variants[i]);
    for (size_t i = 0; i < session->suite->peers.count; i++)
        run_peer(session, i);
    for (size_t i = 0; i < session->suite->urls.count; i++)
        run_server(session, i);
    return STATUS_OK;
}

Status suite_run(const Suite *suite, Benchmark *benchmark, Error *error) {
    const double start = clock_seconds();
    Session session = {
        .suite = suite,
        .benchmark = benchmark,
        .engine = suite_size_engine(suite, benchmark),
        .end = suite->time_limit > 0 ? start + suite->time_limit : INFINITY,
        .waiting = (suite->engine.model != NULL) + (int)(suite->peers.count + suite->urls.count),
        .vocab_size = suite->vocab_size > 0 ? suite->vocab_size : GUESSED_VOCAB_SIZE,
    };
    const Status status = run_all(&session, error);
    benchmark->seconds = clock_seconds() - start;
    for (size_t i = 0; i < suite->urls.count; i++)
        remote_close(&session.servers[i]);
    dataset_free(&session.dataset);
    free(session.gguf_file);
    return status;
}
