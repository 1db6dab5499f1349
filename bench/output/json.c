// docs/benchmark.md describes the members.
#include <math.h>

#include "bench/output/output.h"
#include "bench/suite/headline.h"

enum {
    FORMAT_VERSION = 1
};

// `key` is NULL for an item of a list.
static void begin_value(Buffer *out, const char *key) {
    const Str written = buffer_str(out);
    if (!str_ends_with(written, STR("{")) && !str_ends_with(written, STR("[")))
        buffer_append(out, STR(", "));
    if (key)
        buffer_printf(out, "\"%s\": ", key);
}

static void put_raw(Buffer *out, const char *key, const char *json) {
    begin_value(out, key);
    buffer_append(out, str_from(json));
}

static void put_number(Buffer *out, const char *key, double value) {
    begin_value(out, key);
    if (isfinite(value))
        buffer_printf(out, "%.12g", value);
    else
        buffer_append(out, STR("null"));
}

static void put_text(Buffer *out, const char *key, const char *text) {
    put_raw(out, key, text ? "" : "null");
    if (text)
        json_write_string(out, str_from(text));
}

static void put_by_arithmetic(Buffer *out, const char *key, const double *values) {
    put_raw(out, key, "{");
    for (Arithmetic kind = 0; kind < ARITHMETIC_COUNT; kind++)
        put_number(out, arithmetic_name(kind), values[kind]);
    buffer_append_byte(out, '}');
}

static void put_limits(Buffer *out, const LimitSeries *limits) {
    put_raw(out, "limits", "{");
    put_number(out, "read_bytes_per_second", limits_bandwidth(limits));
    put_raw(out, "read_by_streams", "[");
    for (int i = 0; i < READ_PATTERNS; i++)
        put_number(out, NULL, series_median(&limits->read[i]));
    buffer_append_byte(out, ']');
    double peaks[ARITHMETIC_COUNT];
    for (Arithmetic kind = 0; kind < ARITHMETIC_COUNT; kind++)
        peaks[kind] = series_median(&limits->peak[kind]);
    put_by_arithmetic(out, "operations_per_second", peaks);
    buffer_append_byte(out, '}');
}

static void put_phases(Buffer *out, const StepProfile *profile, const NodeProfile *node) {
    put_raw(out, "phases", "{");
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        const PhaseTime time = profile_mean(profile, node, phase);
        if (time.work + time.wait == 0)
            continue;
        put_raw(out, phase_name(phase), "{");
        put_number(out, "work_seconds", time.work);
        put_number(out, "wait_seconds", time.wait);
        buffer_append_byte(out, '}');
    }
    buffer_append_byte(out, '}');
}

static void put_profile(Buffer *out, const StepProfile *profile) {
    put_raw(out, "profile", "{");
    put_number(out, "steps", (double)profile->steps);
    put_number(out, "tokens", (double)profile->tokens);
    put_number(out, "forward_seconds", profile->forward_seconds / (double)profile->steps);
    put_number(out, "other_seconds", profile->other_seconds / (double)profile->steps);
    put_phases(out, profile, NULL);
    put_raw(out, "nodes", "[");
    for (int i = 0; i < profile->node_count; i++) {
        const NodeProfile *node = &profile->nodes[i];
        put_raw(out, NULL, "{");
        put_number(out, "node", node->id);
        put_number(out, "socket", node->socket);
        put_number(out, "threads", node->threads);
        put_phases(out, profile, node);
        buffer_append_byte(out, '}');
    }
    buffer_append(out, STR("]}"));
}

static void put_routing(Buffer *out, const Routing *routing) {
    put_raw(out, "routing", "{");
    put_number(out, "steps", (double)routing->steps);
    put_number(out, "tokens", (double)routing->tokens);
    put_number(out, "experts_per_step", routing_experts_a_step(routing));
    put_number(out, "imbalance", routing_imbalance(routing));
    put_raw(out, "imbalance_by_layer", "[");
    for (int layer = 0; layer < routing->layers; layer++)
        put_number(out, NULL, layer_imbalance(routing, layer));
    buffer_append(out, STR("]}"));
}

static void put_counters(Buffer *out, const char *key, const Counters *counters) {
    put_raw(out, key, "{");
    put_number(out, "work_seconds", counters->seconds);
    put_number(out, "bytes", counters->bytes);
    put_number(out, "multiply_adds", counters->multiply_adds);
    put_number(out, "packs", counters->packs);
    put_raw(out, "lines", "{");
    put_number(out, "core", counters->lines[FROM_CORE]);
    put_number(out, "node", counters->lines[FROM_NODE]);
    put_number(out, "socket", counters->lines[FROM_SOCKET]);
    buffer_append(out, STR("}}"));
}

// Members of the object that is open.
static void put_path(Buffer *out, const PhaseProjection *path) {
    put_number(out, "seconds", path->seconds);
    put_number(out, "idle_share", path_idle_share(path));
    put_number(out, "busiest_over_mean", path_imbalance(path));
    put_number(out, "working_threads", path->working);
    put_counters(out, "mean", &path->mean);
    put_counters(out, "busiest", &path->most);
}

static void put_projection(Buffer *out, const Projection *projection) {
    const PhaseProjection whole = projection_whole(projection);
    put_raw(out, "projection", "{");
    put_number(out, "threads", projection->threads);
    put_number(out, "steps", projection->steps);
    put_number(out, "tokens", projection->tokens);
    put_number(out, "barriers", projection->barriers);
    put_number(out, "cross_socket_barriers", projection->cross_socket_barriers);
    put_number(out, "serial_seconds", projection->serial_seconds);
    put_path(out, &whole);
    put_raw(out, "phases", "{");
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        const PhaseProjection *path = &projection->phases[phase];
        if (path->seconds == 0)
            continue;
        put_raw(out, phase_name(phase), "{");
        put_number(out, "share", path->seconds / projection->seconds);
        put_path(out, path);
        buffer_append_byte(out, '}');
    }
    buffer_append(out, STR("}}"));
}

static void put_projected(Buffer *out, const Benchmark *benchmark) {
    put_raw(out, "projected", benchmark->is_projected ? "true" : "false");
}

// Whether it ran in this process, which counts its work and measures its limits.
static bool ran_here(const Benchmark *benchmark, const Subject *subject) {
    return subject->facts.kernels && !benchmark->is_projected;
}

static void put_stage(Buffer *out, const Benchmark *benchmark, const Subject *subject, int load,
                      Stage stage) {
    const Result *result = &subject->results[load];
    const Series *rates = &result->rates[stage], *latencies = &result->latencies[stage];
    const double rate = series_median(rates);
    put_raw(out, stage_name(stage), "{");
    put_number(out, "tokens_per_second", rate);
    put_number(out, "min", series_percentile(rates, 0));
    put_number(out, "max", series_percentile(rates, 100));
    put_raw(out, "samples", "[");
    for (size_t i = 0; i < rates->count; i++)
        put_number(out, NULL, rates->values[i]);
    buffer_append_byte(out, ']');
    put_number(out, "per_socket", rate_for_each(rate, subject->facts.sockets));
    put_number(out, "per_node", rate_for_each(rate, subject->facts.nodes));
    put_raw(out, stage == STAGE_PREFILL ? "ttft_seconds" : "inter_token_seconds", "{");
    put_number(out, "p50", series_percentile(latencies, 50));
    put_number(out, "p90", series_percentile(latencies, 90));
    put_number(out, "p99", series_percentile(latencies, 99));
    put_number(out, "max", series_percentile(latencies, 100));
    buffer_append_byte(out, '}');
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
    buffer_append_byte(out, '}');
}

static void put_result(Buffer *out, const Benchmark *benchmark, const Subject *subject, int load) {
    const Result *result = &subject->results[load];
    put_raw(out, NULL, "\n    {");
    put_projected(out, benchmark);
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
    buffer_append_byte(out, '}');
}

static void put_headline(Buffer *out, const Benchmark *benchmark, const Subject *subject,
                         int input_len) {
    static const char *const limits[] = {
        [LIMIT_LATENCY] = "latency", [LIMIT_CAPACITY] = "capacity",     [LIMIT_CAP] = "cap",
        [LIMIT_LOADS] = "loads",     [LIMIT_UNFINISHED] = "unfinished",
    };
    const Headline headline = headline_of(benchmark, subject, input_len);
    const Result *kept = headline.kept;
    put_raw(out, NULL, "{");
    put_projected(out, benchmark);
    put_number(out, "input_len", input_len);
    put_number(out, "per_socket", rate_for_each(headline_rate(headline), subject->facts.sockets));
    put_number(out, "tokens_per_second", headline_rate(headline));
    put_number(out, "concurrency", kept ? (double)kept->load.concurrency : NAN);
    put_number(out, "tpot_seconds", kept ? result_token_seconds(kept) : NAN);
    put_text(out, "limited_by", limits[headline.limit]);
    buffer_append_byte(out, '}');
}

static void put_facts(Buffer *out, const EngineFacts *facts) {
    put_text(out, "cpu", facts->cpu_name);
    put_text(out, "kernels", facts->kernels);
    put_text(out, "placement", facts->placement);
    put_number(out, "threads", facts->threads);
    put_number(out, "sockets", facts->sockets);
    put_number(out, "nodes", facts->nodes);
    put_number(out, "replicas", facts->replicas);
    put_number(out, "weight_bytes", (double)facts->weight_bytes);
}

static void put_subject(Buffer *out, const Benchmark *benchmark, const Subject *subject) {
    put_raw(out, NULL, "\n  {");
    put_text(out, "name", subject->name);
    put_text(out, "source", subject->source);
    put_raw(out, "headlines", "[");
    for (int i = 0; i < headline_count(benchmark); i++)
        put_headline(out, benchmark, subject, benchmark->loads[i].input_len);
    buffer_append_byte(out, ']');
    put_text(out, "failure", subject->failure);
    put_raw(out, "notes", "[");
    for (int i = 0; i < subject->note_count; i++)
        put_text(out, NULL, subject->notes[i]);
    buffer_append_byte(out, ']');
    put_number(out, "load_seconds", subject->load_seconds);
    put_number(out, "peak_memory_bytes", subject->peak_bytes);
    if (subject->facts.kernels)
        put_facts(out, &subject->facts);
    if (ran_here(benchmark, subject))
        put_limits(out, &subject->limits);
    put_raw(out, "results", "[");
    for (int load = 0; load < benchmark->load_count; load++)
        put_result(out, benchmark, subject, load);
    buffer_append_byte(out, ']');
    put_raw(out, "search", "[");
    for (int load = benchmark->load_count; load < subject->result_count; load++)
        put_result(out, benchmark, subject, load);
    buffer_append(out, STR("]}"));
}

void output_json(const Benchmark *benchmark, Buffer *out) {
    buffer_append_byte(out, '{');
    put_number(out, "version", FORMAT_VERSION);
    put_text(out, "tessera", TESSERA_VERSION);
    put_projected(out, benchmark);
    if (benchmark->is_projected) {
        put_text(out, "topology", benchmark->topology);
        put_text(out, "assumptions", benchmark->assumptions);
    }
    put_text(out, "model", benchmark->model);
    put_text(out, "dataset", benchmark->dataset);
    put_number(out, "seed", benchmark->seed);
    put_number(out, "seconds", benchmark->seconds);
    put_number(out, "tpot_bound_seconds", benchmark->token_bound);
    put_raw(out, "engines", "[");
    for (int i = 0; i < benchmark->subject_count; i++)
        put_subject(out, benchmark, &benchmark->subjects[i]);
    buffer_append(out, STR("]}\n"));
}
