// docs/benchmark.md describes the members.
#include <math.h>

#include "bench/output/output.h"
#include "bench/suite/headline.h"
#include "engine/base/json_write.h"
#include "numa/plan.h"

enum {
    FORMAT_VERSION = 1
};

static void put_number(JsonWriter *out, const char *key, double value) {
    json_put_rounded(out, key, value, 12);
}

static void put_by_arithmetic(JsonWriter *out, const char *key, const double *values) {
    json_begin_object(out, key);
    for (Arithmetic kind = 0; kind < ARITHMETIC_COUNT; kind++)
        put_number(out, arithmetic_name(kind), values[kind]);
    json_end(out);
}

static void put_limits(JsonWriter *out, const LimitSeries *limits) {
    json_begin_object(out, "limits");
    put_number(out, "read_bytes_per_second", limits_bandwidth(limits));
    json_begin_array(out, "read_by_streams");
    for (int i = 0; i < READ_PATTERNS; i++)
        put_number(out, NULL, series_median(&limits->read[i]));
    json_end(out);
    double peaks[ARITHMETIC_COUNT];
    for (Arithmetic kind = 0; kind < ARITHMETIC_COUNT; kind++)
        peaks[kind] = series_median(&limits->peak[kind]);
    put_by_arithmetic(out, "operations_per_second", peaks);
    json_end(out);
}

static void put_phases(JsonWriter *out, const StepProfile *profile, const NodeProfile *node) {
    json_begin_object(out, "phases");
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        const PhaseTime time = profile_mean(profile, node, phase);
        if (time.work + time.wait == 0)
            continue;
        json_begin_object(out, phase_name(phase));
        put_number(out, "work_seconds", time.work);
        put_number(out, "wait_seconds", time.wait);
        json_end(out);
    }
    json_end(out);
}

static void put_profile(JsonWriter *out, const StepProfile *profile) {
    json_begin_object(out, "profile");
    put_number(out, "steps", (double)profile->steps);
    put_number(out, "tokens", (double)profile->tokens);
    put_number(out, "forward_seconds", profile->forward_seconds / (double)profile->steps);
    put_number(out, "other_seconds", profile->other_seconds / (double)profile->steps);
    put_phases(out, profile, NULL);
    json_begin_array(out, "nodes");
    for (int i = 0; i < profile->node_count; i++) {
        const NodeProfile *node = &profile->nodes[i];
        json_begin_object(out, NULL);
        put_number(out, "node", node->id);
        put_number(out, "socket", node->socket);
        put_number(out, "threads", node->threads);
        put_phases(out, profile, node);
        json_end(out);
    }
    json_end(out);
    json_end(out);
}

static void put_routing(JsonWriter *out, const Routing *routing) {
    json_begin_object(out, "routing");
    put_number(out, "steps", (double)routing->steps);
    put_number(out, "tokens", (double)routing->tokens);
    put_number(out, "experts_per_step", routing_experts_a_step(routing));
    put_number(out, "imbalance", routing_imbalance(routing));
    json_begin_array(out, "imbalance_by_layer");
    for (int layer = 0; layer < routing->layers; layer++)
        put_number(out, NULL, layer_imbalance(routing, layer));
    json_end(out);
    json_end(out);
}

static void put_counters(JsonWriter *out, const char *key, const Counters *counters) {
    json_begin_object(out, key);
    put_number(out, "work_seconds", counters->seconds);
    put_number(out, "bytes", counters->bytes);
    put_number(out, "multiply_adds", counters->multiply_adds);
    put_number(out, "packs", counters->packs);
    json_begin_object(out, "lines");
    put_number(out, "core", counters->lines[FROM_CORE]);
    put_number(out, "node", counters->lines[FROM_NODE]);
    put_number(out, "socket", counters->lines[FROM_SOCKET]);
    json_end(out);
    json_end(out);
}

// Members of the object that is open.
static void put_path(JsonWriter *out, const PhaseProjection *path) {
    put_number(out, "seconds", path->seconds);
    put_number(out, "idle_share", path_idle_share(path));
    put_number(out, "busiest_over_mean", path_imbalance(path));
    put_number(out, "working_threads", path->working);
    put_counters(out, "mean", &path->mean);
    put_counters(out, "busiest", &path->most);
}

static void put_projection(JsonWriter *out, const Projection *projection) {
    const PhaseProjection whole = projection_whole(projection);
    json_begin_object(out, "projection");
    put_number(out, "threads", projection->threads);
    put_number(out, "steps", projection->steps);
    put_number(out, "tokens", projection->tokens);
    put_number(out, "barriers", projection->barriers);
    put_number(out, "cross_socket_barriers", projection->cross_socket_barriers);
    put_number(out, "serial_seconds", projection->serial_seconds);
    put_path(out, &whole);
    json_begin_object(out, "phases");
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        const PhaseProjection *path = &projection->phases[phase];
        if (path->seconds == 0)
            continue;
        json_begin_object(out, phase_name(phase));
        put_number(out, "share", path->seconds / projection->seconds);
        put_path(out, path);
        json_end(out);
    }
    json_end(out);
    json_end(out);
}

// Whether it ran in this process, which counts its work and measures its limits.
static bool ran_here(const Benchmark *benchmark, const Subject *subject) {
    return subject->facts.kernels && !benchmark->is_projected;
}

static void put_stage(JsonWriter *out, const Benchmark *benchmark, const Subject *subject, int load,
                      Stage stage) {
    const Result *result = &subject->results[load];
    const Series *rates = &result->rates[stage], *latencies = &result->latencies[stage];
    const double rate = series_median(rates);
    json_begin_object(out, stage_name(stage));
    put_number(out, "tokens_per_second", rate);
    put_number(out, "min", series_percentile(rates, 0));
    put_number(out, "max", series_percentile(rates, 100));
    json_begin_array(out, "samples");
    for (size_t i = 0; i < rates->count; i++)
        put_number(out, NULL, rates->values[i]);
    json_end(out);
    put_number(out, "per_socket", rate_for_each(rate, subject->facts.sockets));
    put_number(out, "per_node", rate_for_each(rate, subject->facts.nodes));
    json_begin_object(out, stage == STAGE_PREFILL ? "ttft_seconds" : "inter_token_seconds");
    put_number(out, "p50", series_percentile(latencies, 50));
    put_number(out, "p90", series_percentile(latencies, 90));
    put_number(out, "p99", series_percentile(latencies, 99));
    put_number(out, "max", series_percentile(latencies, 100));
    json_end(out);
    put_number(out, "share_of_limit", result_share(result, stage));
    put_number(out, "lead_of_first", benchmark_ratio(benchmark, subject, load, stage));
    if (ran_here(benchmark, subject) && stage == STAGE_PREFILL)
        put_by_arithmetic(out, "operations_per_prompt", result->prefill_operations);
    else if (ran_here(benchmark, subject))
        put_number(out, "bytes_per_token", result->decode_bytes);
    if (result_routing(result, stage)->steps > 0)
        put_routing(out, result_routing(result, stage));
    if (result->profile)
        put_profile(out, result_profile(result, stage));
    if (result->projections[stage])
        put_projection(out, result->projections[stage]);
    json_end(out);
}

static void put_result(JsonWriter *out, const Benchmark *benchmark, const Subject *subject,
                       int load) {
    const Result *result = &subject->results[load];
    json_break_line(out, 4);
    json_begin_object(out, NULL);
    json_put_bool(out, "projected", benchmark->is_projected);
    put_number(out, "input_len", result->load.input_len);
    put_number(out, "output_len", result->load.output_len);
    put_number(out, "concurrency",
               result->load.request_rate > 0 ? NAN : (double)result->load.concurrency);
    if (result->load.request_rate > 0) {
        put_number(out, "num_prompts", result->load.concurrency);
        put_number(out, "request_rate", result->load.request_rate);
        put_number(out, "burstiness", result->load.burstiness);
        put_number(out, "request_throughput", series_median(&result->request_rates));
    }
    put_number(out, "repeats", result->repeats);
    put_number(out, "cached_tokens", (double)result->cached_tokens);
    for (Stage stage = 0; stage < STAGE_COUNT; stage++)
        put_stage(out, benchmark, subject, load, stage);
    if (ran_here(benchmark, subject))
        put_limits(out, &result->limits);
    json_end(out);
}

static void put_headline(JsonWriter *out, const Benchmark *benchmark, const Subject *subject,
                         int input_len) {
    static const char *const limits[] = {
        [LIMIT_LATENCY] = "latency", [LIMIT_CAPACITY] = "capacity",     [LIMIT_CAP] = "cap",
        [LIMIT_LOADS] = "loads",     [LIMIT_UNFINISHED] = "unfinished",
    };
    const Headline headline = headline_of(benchmark, subject, input_len);
    const Result *kept = headline.kept;
    json_begin_object(out, NULL);
    json_put_bool(out, "projected", benchmark->is_projected);
    put_number(out, "input_len", input_len);
    put_number(out, "per_socket", rate_for_each(headline_rate(headline), subject->facts.sockets));
    put_number(out, "tokens_per_second", headline_rate(headline));
    put_number(out, "concurrency", kept ? (double)kept->load.concurrency : NAN);
    put_number(out, "tpot_seconds", kept ? result_token_seconds(kept) : NAN);
    json_put_text(out, "limited_by", limits[headline.limit]);
    json_end(out);
}

static void put_facts(JsonWriter *out, const EngineFacts *facts) {
    json_put_text(out, "cpu", facts->cpu_name);
    json_put_text(out, "kernels", facts->kernels);
    json_put_text(out, "placement", strategy_name(facts->placement));
    put_number(out, "threads", facts->threads);
    put_number(out, "sockets", facts->sockets);
    put_number(out, "nodes", facts->nodes);
    put_number(out, "replicas", facts->replicas);
    put_number(out, "weight_bytes", (double)facts->weight_bytes);
}

static void put_subject(JsonWriter *out, const Benchmark *benchmark, const Subject *subject) {
    json_break_line(out, 2);
    json_begin_object(out, NULL);
    json_put_text(out, "name", subject->name);
    json_put_text(out, "source", subject->source);
    json_begin_array(out, "headlines");
    for (int i = 0; i < headline_count(benchmark); i++)
        put_headline(out, benchmark, subject, benchmark->loads[i].input_len);
    json_end(out);
    json_put_text(out, "failure", subject->failure);
    json_begin_array(out, "notes");
    for (int i = 0; i < subject->note_count; i++)
        json_put_text(out, NULL, subject->notes[i]);
    json_end(out);
    put_number(out, "load_seconds", subject->load_seconds);
    put_number(out, "peak_memory_bytes", subject->peak_bytes);
    if (subject->facts.kernels)
        put_facts(out, &subject->facts);
    if (ran_here(benchmark, subject))
        put_limits(out, &subject->limits);
    json_begin_array(out, "results");
    for (int load = 0; load < benchmark->load_count; load++)
        put_result(out, benchmark, subject, load);
    json_end(out);
    json_begin_array(out, "search");
    for (int load = benchmark->load_count; load < subject->result_count; load++)
        put_result(out, benchmark, subject, load);
    json_end(out);
    json_end(out);
}

void output_json(const Benchmark *benchmark, Buffer *text) {
    JsonWriter writer = {.text = *text, .is_spaced = true}, *out = &writer;
    json_begin_object(out, NULL);
    put_number(out, "version", FORMAT_VERSION);
    json_put_text(out, "tessera", TESSERA_VERSION);
    json_put_bool(out, "projected", benchmark->is_projected);
    if (benchmark->is_projected) {
        json_put_text(out, "topology", benchmark->topology);
        json_put_text(out, "assumptions", benchmark->assumptions);
    }
    json_put_text(out, "model", benchmark->model);
    json_put_text(out, "dataset", benchmark->dataset);
    put_number(out, "seed", benchmark->seed);
    put_number(out, "seconds", benchmark->seconds);
    put_number(out, "tpot_bound_seconds", benchmark->token_bound);
    json_begin_array(out, "engines");
    for (int i = 0; i < benchmark->subject_count; i++)
        put_subject(out, benchmark, &benchmark->subjects[i]);
    json_finish(out);
    *text = writer.text;
    buffer_append_byte(text, '\n');
}
