#include "server/monitor/metrics.h"

#include <inttypes.h>

#include "engine/base/sizes.h"

const char *const finish_names[] = {
    [FINISH_NONE] = "abort",    [FINISH_STOP] = "stop",   [FINISH_REPETITION] = "repetition",
    [FINISH_LENGTH] = "length", [FINISH_ERROR] = "error",
};

#define WAIT_NAME(name)                                                                            \
    { name, "wait_" name }

const WaitName wait_names[] = {
    [WAIT_SLOT] = WAIT_NAME("slot"),           [WAIT_KV] = WAIT_NAME("kv"),
    [WAIT_PREEMPTED] = WAIT_NAME("preempted"), [WAIT_PREFIX] = WAIT_NAME("prefix"),
    [WAIT_DISK] = WAIT_NAME("disk"),           [WAIT_PREFILL] = WAIT_NAME("prefill"),
    [WAIT_IMAGES] = WAIT_NAME("images"),       [WAIT_GRAMMAR] = WAIT_NAME("grammar"),
    [WAIT_DECODE] = WAIT_NAME("decode"),       [WAIT_CLIENT] = WAIT_NAME("client"),
};

static const Bounds first_token_bounds = {0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1,
                                          0.25,  0.5,   0.75, 1,    2.5,  5,    7.5,  10,
                                          20,    40,    80,   160,  640,  2560};
static const Bounds token_bounds = {0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5,
                                    0.75, 1,     2.5,  5,     7.5, 10,   20,  40,  80};
static const Bounds request_bounds = {0.3, 0.5, 0.8, 1,  1.5, 2,   2.5, 5,   10,   15,  20,
                                      30,  40,  50,  60, 120, 240, 480, 960, 1920, 7680};
static const Bounds length_bounds = {1,    2,    5,    10,  20,  50,  100, 200, 500,
                                     1000, 2000, 5000, 1e4, 2e4, 5e4, 1e5, 2e5};

enum {
    FIRST_TOKEN,
    BETWEEN_TOKENS,
    END_TO_END,
    QUEUE,
    PREFILL,
    DECODE,
    INFERENCE,
    MEAN_BETWEEN_TOKENS,
    PROMPT_LENGTH,
    REPLY_LENGTH,
};

static const HistogramKind kinds[HISTOGRAM_COUNT] = {
    [FIRST_TOKEN] = {"time_to_first_token_seconds", "From arrival to the first token.",
                     first_token_bounds},
    [BETWEEN_TOKENS] = {"inter_token_latency_seconds", "From one token to the next.", token_bounds},
    [END_TO_END] = {"e2e_request_latency_seconds", "From arrival to the end.", request_bounds},
    [QUEUE] = {"request_queue_time_seconds", "Waiting for the first step.", request_bounds},
    [PREFILL] = {"request_prefill_time_seconds", "From the first step to the first token.",
                 request_bounds},
    [DECODE] = {"request_decode_time_seconds", "From the first token to the end.", request_bounds},
    [INFERENCE] = {"request_inference_time_seconds", "From the first step to the end.",
                   request_bounds},
    [MEAN_BETWEEN_TOKENS] = {"request_time_per_output_token_seconds",
                             "A request's mean time from one token to the next.", token_bounds},
    [PROMPT_LENGTH] = {"request_prompt_tokens", "The length of a prompt.", length_bounds},
    [REPLY_LENGTH] = {"request_generation_tokens", "The length of a reply.", length_bounds},
};

static void observe(Metrics *metrics, int kind, double value) {
    histogram_observe(&metrics->histograms[kind], kinds[kind].bounds, value);
}

void metrics_record_token(Metrics *metrics, Progress *progress, double time) {
    pthread_mutex_lock(&metrics->lock);
    if (progress->generated++ == 0) {
        progress->first_token = time;
        observe(metrics, FIRST_TOKEN, time - progress->arrived);
    } else {
        observe(metrics, BETWEEN_TOKENS, time - progress->last_token);
    }
    progress->last_token = time;
    metrics->generated_tokens++;
    pthread_mutex_unlock(&metrics->lock);
}

static void observe_whole(Metrics *metrics, const Progress *progress) {
    const double time = progress->ended;
    const size_t generated = progress->generated;
    const double prompt_read = generated > 0 ? progress->first_token : time;
    observe(metrics, END_TO_END, time - progress->arrived);
    observe(metrics, QUEUE, progress->started - progress->submitted);
    observe(metrics, PREFILL, prompt_read - progress->started);
    observe(metrics, DECODE, time - prompt_read);
    observe(metrics, INFERENCE, time - progress->started);
    if (generated > 1)
        observe(metrics, MEAN_BETWEEN_TOKENS, (time - prompt_read) / (double)(generated - 1));
    observe(metrics, PROMPT_LENGTH, (double)progress->prompt_tokens);
    observe(metrics, REPLY_LENGTH, (double)generated);
}

void metrics_record_end(Metrics *metrics, const Progress *progress) {
    pthread_mutex_lock(&metrics->lock);
    metrics->finishes[progress->finish]++;
    for (int i = 0; i < WAIT_CAUSES; i++)
        metrics->waits.seconds[i] += MAX(0, progress->waits.seconds[i]);
    if (progress->finish != FINISH_NONE)
        observe_whole(metrics, progress);
    pthread_mutex_unlock(&metrics->lock);
}

static void write_engine(MetricsPage page, const EngineStats *stats, const EngineInfo *info) {
    const double usage = (double)stats->kv_pages_used / (double)stats->kv_pages;
    prometheus_gauge(page, "num_requests_running", "Requests at work.", stats->running);
    prometheus_gauge(page, "num_requests_waiting", "Requests in the queue.", stats->waiting);
    prometheus_gauge(page, "kv_cache_usage_perc", "The KV cache's use, from 0 to 1.", usage);
    prometheus_gauge(page, "gpu_cache_usage_perc", "The old name of the same.", usage);
    prometheus_counter(page, "num_preemptions_total", "Requests sent back to the queue.",
                       (double)stats->preemptions);
    const uint64_t cached = stats->prefix.exact_tokens + stats->prefix.approximate_tokens;
    prometheus_counter(page, "prompt_tokens_total",
                       "Tokens of prompts, counted as they are read or found in the cache.",
                       (double)(stats->prompt_tokens_computed + cached));
    prometheus_counter(page, "prompt_tokens_cached_total", "Those that were found.",
                       (double)cached);
    prometheus_counter(page, "prefix_cache_queries_total",
                       "Tokens of prompts looked up in the prefix cache.",
                       (double)stats->prefix.prompt_tokens);
    prometheus_counter(page, "prefix_cache_hits_total", "Tokens found there exactly.",
                       (double)stats->prefix.exact_tokens);
    prometheus_counter(page, "mm_cache_queries_total", "Images looked up in their cache.",
                       (double)stats->images.queries);
    prometheus_counter(page, "mm_cache_hits_total", "Images that needed no new encoding.",
                       (double)stats->images.hits);

    prometheus_describe(page, "cache_config_info", "gauge",
                        "The shape of the KV cache, in its labels.");
    buffer_printf(page.out,
                  "vllm:cache_config_info{%s,block_size=\"%zu\",num_gpu_blocks=\"%zu\","
                  "enable_prefix_caching=\"%s\"} 1.0\n",
                  page.labels, stats->kv_tokens / stats->kv_pages, stats->kv_pages,
                  info->caches_prefixes ? "True" : "False");

    Bounds sizes = {0};
    Histogram steps = {.sum = (double)stats->step_tokens};
    for (int i = 0; i < STEP_SIZE_CLASSES; i++) {
        sizes[i] = 1 << i;
        steps.counts[i] = stats->steps[i];
    }
    prometheus_histogram(
        page, (HistogramKind){"iteration_tokens_total", "Tokens in a step.", sizes}, &steps);
}

// What vLLM has no name for.
static void write_images(MetricsPage page, const ImageStats *images) {
    page.family = "tessera_image_";
    prometheus_counter(page, "encodings_total", "Images that went through the vision tower.",
                       (double)images->encoded);
    prometheus_counter(page, "encoding_seconds_total", "Time spent in it.", images->seconds);
    prometheus_gauge(page, "cache_bytes", "Embeddings in memory.", (double)images->bytes);
}

static void write_budget(MetricsPage page, const MemoryBudget *budget) {
    page.family = "tessera_request_memory_";
    prometheus_gauge(page, "bytes", "Memory that requests have claimed.", (double)budget->used);
    prometheus_gauge(page, "capacity_bytes", "The most that may be.", (double)budget->limit);
    prometheus_counter(page, "refusals_total", "Requests that were refused memory.",
                       (double)budget->refusals);
}

static void write_own(MetricsPage page, const EngineStats *stats) {
    const PrefixStats *prefix = &stats->prefix;
    prometheus_describe(page, "build_info", "gauge", "The version, in its label.");
    prometheus_sample(page, "build_info", "version", TESSERA_VERSION, 1);
    prometheus_gauge(page, "prompt_tokens_pending", "Tokens of prompts that are still to be read.",
                     (double)stats->prompt_tokens_pending);
    prometheus_gauge(page, "num_requests_stalled",
                     "Requests that wait only for their clients to read.", stats->stalled);
    prometheus_counter(page, "step_seconds_total", "Time spent in steps, by all replicas.",
                       stats->step_seconds);
    page.family = "tessera_prefix_cache_";
    prometheus_counter(page, "approximate_hits_total", "Tokens reused after an edit.",
                       (double)prefix->approximate_tokens);
    prometheus_gauge(page, "bytes", "Memory in use, beyond that of running requests.",
                     (double)prefix->bytes);
    prometheus_gauge(page, "capacity_bytes", "The most that may be.", (double)prefix->capacity);
    prometheus_gauge(page, "snapshots", "Recurrent states in memory.", prefix->snapshots);
    prometheus_counter(page, "disk_hits_total", "Tokens read from the disk.",
                       (double)prefix->disk_tokens);
    prometheus_gauge(page, "disk_bytes", "The size of the files.", (double)prefix->disk_bytes);
    prometheus_gauge(page, "disk_capacity_bytes", "The most that it may be.",
                     (double)prefix->disk_capacity);
    prometheus_gauge(page, "disk_backlog", "Snapshots yet to be written.", prefix->unsaved);
    prometheus_counter(page, "disk_failures_total", "Files that could not be read or written.",
                       (double)prefix->disk_failures);
}

// As in vLLM, these are there only with speculation.
static void write_drafts(MetricsPage page, const DraftStats *stats, int depth) {
    static const char by_position[] = "spec_decode_num_accepted_tokens_per_pos_total";
    uint64_t accepted = 0;
    prometheus_describe(page, by_position, "counter",
                        "Accepted drafts, by their place among a step's.");
    for (int i = 0; i < depth; i++) {
        buffer_printf(page.out, "vllm:%s{%s,position=\"%d\"} %" PRIu64 ".0\n", by_position,
                      page.labels, i, stats->accepted[i]);
        accepted += stats->accepted[i];
    }
    prometheus_counter(page, "spec_decode_num_drafts_total", "Steps of a request that had drafts.",
                       (double)stats->drafts);
    prometheus_counter(page, "spec_decode_num_draft_tokens_total", "Drafts that were checked.",
                       (double)stats->tokens);
    prometheus_counter(page, "spec_decode_num_accepted_tokens_total", "Drafts that were accepted.",
                       (double)accepted);
}

static void write_requests(MetricsPage page, const Metrics *metrics) {
    prometheus_counter(page, "generation_tokens_total", "Tokens generated.",
                       (double)metrics->generated_tokens);
    prometheus_describe(page, "request_success_total", "counter", "Requests that have ended.");
    for (size_t i = 0; i < COUNT_OF(finish_names); i++)
        prometheus_sample(page, "request_success_total", "finished_reason", finish_names[i],
                          (double)metrics->finishes[i]);
    for (int i = 0; i < HISTOGRAM_COUNT; i++)
        prometheus_histogram(page, kinds[i], &metrics->histograms[i]);
    prometheus_histogram(page,
                         (HistogramKind){"time_per_output_token_seconds",
                                         "The old name of inter_token_latency_seconds.",
                                         token_bounds},
                         &metrics->histograms[BETWEEN_TOKENS]);
}

static void write_waits(MetricsPage page, const Waits *waits) {
    prometheus_describe(page, "request_wait_seconds_total", "counter",
                        "Time that requests which have ended were held up, by its cause.");
    for (int i = 0; i < WAIT_CAUSES; i++)
        prometheus_sample(page, "request_wait_seconds_total", "cause", wait_names[i].label,
                          waits->seconds[i]);
}

void metrics_write(MetricsPage own, Metrics *metrics, const MemoryBudget *budget,
                   const EngineStats *stats, const EngineInfo *info) {
    const MetricsPage page = {own.out, own.labels, "vllm:"};
    write_engine(page, stats, info);
    if (info->most_drafts > 0)
        write_drafts(page, &stats->drafts, info->most_drafts);
    write_own(own, stats);
    write_images(own, &stats->images);
    write_budget(own, budget);
    pthread_mutex_lock(&metrics->lock);
    write_requests(page, metrics);
    write_waits(own, &metrics->waits);
    pthread_mutex_unlock(&metrics->lock);
}
