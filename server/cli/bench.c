// tessera bench
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "bench/output/output.h"
#include "bench/suite/rehearse.h"
#include "bench/suite/suite.h"
#include "engine/base/clock.h"
#include "engine/base/interrupt.h"
#include "engine/base/random.h"
#include "server/cli/commands.h"

enum {
    MAX_TRIAL_TOKENS = 1 << 29 // as many as the largest load of streams has
};

// As in vLLM, --num-prompts alone sends them all at once.
static Status read_loads_at_rates(const BenchOptions *options, Benchmark *benchmark, Error *error) {
    if (options->has_concurrency)
        return FAIL(error, STATUS_INVALID,
                    "--concurrency sends requests together, so it does not go with --request-rate "
                    "or --num-prompts; leave it out, and limit the engine with --max-num-seqs");
    const SortedNumbers *lengths = &options->input_len, at_once = {{INFINITY}, 1};
    const SortedNumbers *rates =
        options->request_rate.count > 0 ? &options->request_rate : &at_once;
    if (options->num_prompts * lengths->values[lengths->count - 1] > MAX_TRIAL_TOKENS)
        return FAIL(
            error, STATUS_INVALID,
            "the prompts have more than %d tokens in all; lower --num-prompts or --input-len",
            MAX_TRIAL_TOKENS);
    benchmark->loads = mem_alloc((size_t)lengths->count * rates->count, sizeof(Load));
    for (int i = 0; i < lengths->count; i++)
        for (int r = 0; r < rates->count; r++)
            benchmark->loads[benchmark->load_count++] =
                (Load){(int)lengths->values[i], options->output_len, options->num_prompts,
                       rates->values[r], options->burstiness};
    return STATUS_OK;
}

static Status read_loads(const BenchOptions *options, Benchmark *benchmark, Error *error) {
    const bool has_rate = options->request_rate.count > 0 || options->has_num_prompts;
    if (options->has_burstiness && options->request_rate.count == 0)
        return FAIL(error, STATUS_INVALID, "--burstiness has no rate to vary; add --request-rate");
    if (options->has_goodput && (has_rate || options->output_len == 1))
        return FAIL(error, STATUS_INVALID,
                    "--goodput is for streams that decode together; leave it out, or %s",
                    has_rate ? "--request-rate and --num-prompts" : "raise --output-len");
    benchmark->token_bound = options->tpot_ms / 1e3;
    benchmark->searches = !has_rate && !options->has_concurrency && options->output_len > 1;
    if (has_rate)
        return read_loads_at_rates(options, benchmark, error);

    const SortedNumbers *lengths = &options->input_len, *streams = &options->concurrency;
    benchmark->loads = mem_alloc((size_t)lengths->count * streams->count, sizeof(Load));
    for (int s = 0; s < streams->count; s++)
        for (int i = 0; i < lengths->count; i++)
            benchmark->loads[benchmark->load_count++] =
                (Load){(int)lengths->values[i], options->output_len,
                       .concurrency = (int)streams->values[s]};
    return STATUS_OK;
}

static Status check_suite(const Suite *suite, Error *error) {
    const char *model = suite->engine.model;
    if (model && strcmp(model, "serve") == 0 && access(model, F_OK) != 0)
        return FAIL(error, STATUS_INVALID,
                    "there is no `bench serve`; measure a server with `tessera bench --url URL`");
    if (!suite->engine.model && suite->urls.count == 0)
        return FAIL(error, STATUS_INVALID, "there is nothing to measure; give a MODEL, or --url");
    if (!suite->engine.model && (suite->peers.count > 0 || suite->sweeps || suite->profiles))
        return FAIL(error, STATUS_INVALID,
                    "--peer, --sweep and --profile need a MODEL; give one, or leave them out");
    if (suite->url_sockets > 0 && suite->urls.count == 0)
        return FAIL(error, STATUS_INVALID, "--url-sockets describes a server; add --url");
    if (suite->dataset_path && suite->vocab_size > 0)
        return FAIL(error, STATUS_INVALID,
                    "--vocab-size is for random prompts; leave it out, or --dataset-path");
    if (suite->peers.count + suite->urls.count > MAX_RIVALS)
        return FAIL(error, STATUS_INVALID, "there are more than %d peers and URLs; give fewer",
                    MAX_RIVALS);
    return STATUS_OK;
}

static Status choose_rehearsal(const Options *options, Benchmark *benchmark, Error *error) {
    const BenchOptions *bench = &options->bench;
    const char *topology = options->engine.topology;
    if (bench->rehearse && bench->no_rehearse)
        return FAIL(error, STATUS_INVALID, "--rehearse and --no-rehearse conflict; give only one");
    benchmark->is_projected =
        bench->rehearse || (topology && options->engine.model && !bench->no_rehearse);
    if (!benchmark->is_projected)
        return STATUS_OK;
    benchmark->topology = topology ? format_printable("%s", topology) : NULL;
    const char *flag = bench->suite.peers.count > 0    ? "--peer"
                       : bench->suite.urls.count > 0   ? "--url"
                       : bench->request_rate.count > 0 ? "--request-rate"
                       : bench->has_num_prompts        ? "--num-prompts"
                       : bench->suite.dataset_path     ? "--dataset-path"
                                                       : NULL;
    if (flag)
        return FAIL(error, STATUS_INVALID,
                    "a rehearsal sends no requests, so it cannot take %s; leave that out, or %s",
                    flag, bench->rehearse ? "--rehearse" : "add --no-rehearse");
    return STATUS_OK;
}

static Status write_file(const char *path, const char *mode, Str text, Error *error) {
    FILE *file = fopen(path, mode);
    const bool written = file && fwrite(text.data, 1, text.size, file) == text.size;
    if (file && fclose(file) == 0 && written)
        return STATUS_OK;
    return FAIL(error, STATUS_IO, "cannot write %.300s (%s); give --html another path", path,
                strerror(errno));
}

// Leaves the file as it is.
static Status check_writable(const char *path, Error *error) {
    const bool is_new = access(path, F_OK) != 0;
    TRY(write_file(path, "ae", STR(""), error));
    if (is_new)
        unlink(path);
    return STATUS_OK;
}

// Each form is written even if the other cannot be.
static Status report(const Options *options, const Benchmark *benchmark, Error *error) {
    Buffer text = {0};
    (options->json ? output_json : output_text)(benchmark, &text);
    Status status = STATUS_OK;
    if (options->bench.html) {
        AUTO(buffer_free) Buffer page = {0};
        output_html(benchmark, &page);
        status = write_file(options->bench.html, "we", buffer_str(&page), error);
    }
    TRY(command_print(&text, error));
    TRY(status);
    for (int i = 0; i < benchmark->subject_count; i++)
        if (benchmark->subjects[i].failure)
            return FAIL(error, STATUS_IO, "%s failed: %s", benchmark->subjects[i].name,
                        benchmark->subjects[i].failure);
    return STATUS_OK;
}

static const char *last_word(const Words *words) {
    return words->count > 0 ? words->items[words->count - 1] : NULL;
}

static Status measure_and_report(const Options *options, Benchmark *benchmark, Error *error) {
    const BenchOptions *bench = &options->bench;
    Suite suite = bench->suite;
    suite.engine = options->engine;
    suite.api_key = last_word(&options->api_keys);
    suite.served_model_name = last_word(&options->served_model_names);
    suite.spell_seconds = options->spell_seconds;
    TRY(check_suite(&suite, error));
    TRY(choose_rehearsal(options, benchmark, error));
    TRY(read_loads(bench, benchmark, error));
    if (bench->html)
        TRY(check_writable(bench->html, error));
    TRY((benchmark->is_projected ? rehearse_suite : suite_run)(&suite, benchmark, error));
    return report(options, benchmark, error);
}

Status run_bench(const Options *options, Error *error) {
    // New prompts in each run, or a server might have them in its cache from the last.
    Random random = {(uint64_t)(1e9 * clock_seconds())};
    Benchmark *benchmark = mem_alloc(1, sizeof *benchmark);
    benchmark->model = options->engine.model ? format_printable("%s", options->engine.model) : NULL;
    if (options->bench.suite.dataset_path)
        benchmark->dataset = format_printable("%s", options->bench.suite.dataset_path);
    benchmark->seed = options->has_seed ? options->seed : random_below(&random, INT_MAX);
    benchmark->repeats = options->bench.repeats;
    const Status status = measure_and_report(options, benchmark, error);
    benchmark_free(benchmark);
    free(benchmark);
    if (interrupt_pending())
        raise(interrupt_pending()); // a second one ends the process, with the signal's status
    return status;
}
