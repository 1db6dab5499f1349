#include "server/api/metrics.h"

#include <inttypes.h>

#include "engine/base/sizes.h"
#include "engine/base/utf8.h"

// The upper bounds of buckets. Each list ends at its first 0.
typedef double Bounds[MAX_BUCKETS + 1];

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

typedef struct {
    const char *name, *help;
    const double *bounds;
} HistogramKind;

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
    const double *bounds = kinds[kind].bounds;
    int bucket = 0;
    while (bounds[bucket] > 0 && value > bounds[bucket])
        bucket++;
    metrics->histograms[kind].counts[bucket]++;
    metrics->histograms[kind].sum += value;
}

static void record_token(Metrics *metrics, Progress *progress, double time) {
    if (progress->generated++ == 0) {
        progress->first_token = time;
        metrics->prompt_tokens += progress->prompt_tokens;
        observe(metrics, FIRST_TOKEN, time - progress->arrived);
    } else {
        observe(metrics, BETWEEN_TOKENS, time - progress->last_token);
    }
    progress->last_token = time;
    metrics->generated_tokens++;
}

static void record_end(Metrics *metrics, const Progress *progress, Finish finish, double time) {
    const size_t generated = progress->generated;
    const double prompt_read = generated > 0 ? progress->first_token : time;
    if (generated == 0)
        metrics->prompt_tokens += progress->prompt_tokens;
    metrics->finishes[finish]++;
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

void metrics_record(Metrics *metrics, Progress *progress, const Event *event) {
    pthread_mutex_lock(&metrics->lock);
    if (event->kind == EVENT_TOKEN)
        record_token(metrics, progress, event->time);
    else if (event->kind == EVENT_END)
        record_end(metrics, progress, event->finish, event->time);
    pthread_mutex_unlock(&metrics->lock);
}

void metrics_record_cancel(Metrics *metrics) {
    pthread_mutex_lock(&metrics->lock);
    metrics->finishes[FINISH_NONE]++;
    pthread_mutex_unlock(&metrics->lock);
}

typedef struct {
    Buffer *out;
    const char *labels; // that every sample has
    const char *family; // that each name begins with
} Page;

static void describe(Page page, const char *name, const char *type, const char *help) {
    buffer_printf(page.out, "# HELP %s%s %s\n# TYPE %s%s %s\n", page.family, name, help,
                  page.family, name, type);
}

static void write_single(Page page, const char *name, const char *type, const char *help,
                         double value) {
    describe(page, name, type, help);
    buffer_printf(page.out, "%s%s{%s} ", page.family, name, page.labels);
    json_write_double(page.out, value);
    buffer_append_byte(page.out, '\n');
}

// Numbers are spelled as Python's client spells them, since queries match on le="1.0".
static void write_histogram(Page page, HistogramKind kind, const Histogram *histogram) {
    describe(page, kind.name, "histogram", kind.help);
    uint64_t count = 0;
    for (int bucket = 0; bucket == 0 || kind.bounds[bucket - 1] > 0; bucket++) {
        buffer_printf(page.out, "vllm:%s_bucket{%s,le=\"", kind.name, page.labels);
        if (kind.bounds[bucket] > 0)
            json_write_double(page.out, kind.bounds[bucket]);
        else
            buffer_append(page.out, STR("+Inf"));
        count += histogram->counts[bucket];
        buffer_printf(page.out, "\"} %" PRIu64 ".0\n", count);
    }
    buffer_printf(page.out, "vllm:%s_count{%s} %" PRIu64 ".0\nvllm:%s_sum{%s} ", kind.name,
                  page.labels, count, kind.name, page.labels);
    json_write_double(page.out, histogram->sum);
    buffer_append_byte(page.out, '\n');
}

static void write_engine(Page page, const EngineStats *stats, const EngineInfo *info) {
    const double usage = (double)stats->kv_pages_used / (double)stats->kv_pages;
    write_single(page, "num_requests_running", "gauge", "Requests at work.", stats->running);
    write_single(page, "num_requests_waiting", "gauge", "Requests in the queue.", stats->waiting);
    write_single(page, "kv_cache_usage_perc", "gauge", "The KV cache's use, from 0 to 1.", usage);
    write_single(page, "gpu_cache_usage_perc", "gauge", "The old name of the same.", usage);
    write_single(page, "num_preemptions_total", "counter", "Requests sent back to the queue.",
                 (double)stats->preemptions);
    write_single(page, "prefix_cache_queries_total", "counter",
                 "Tokens of prompts looked up in the prefix cache.",
                 (double)stats->prefix.prompt_tokens);
    write_single(page, "prefix_cache_hits_total", "counter", "Tokens found there exactly.",
                 (double)stats->prefix.exact_tokens);
    write_single(page, "mm_cache_queries_total", "counter", "Images looked up in their cache.",
                 (double)stats->images.queries);
    write_single(page, "mm_cache_hits_total", "counter", "Images that needed no new encoding.",
                 (double)stats->images.hits);

    describe(page, "cache_config_info", "gauge", "The shape of the KV cache, in its labels.");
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
    write_histogram(page, (HistogramKind){"iteration_tokens_total", "Tokens in a step.", sizes},
                    &steps);
}

// What vLLM has no name for.
static void write_images(Page page, const ImageStats *images) {
    page.family = "tessera_image_";
    write_single(page, "encodings_total", "counter", "Images that went through the vision tower.",
                 (double)images->encoded);
    write_single(page, "encoding_seconds_total", "counter", "Time spent in it.", images->seconds);
    write_single(page, "cache_bytes", "gauge", "Embeddings in memory.", (double)images->bytes);
}

static void write_budget(Page page, const MemoryBudget *budget) {
    page.family = "tessera_request_memory_";
    write_single(page, "bytes", "gauge", "Memory that requests have claimed.",
                 (double)budget->used);
    write_single(page, "capacity_bytes", "gauge", "The most that may be.", (double)budget->limit);
    write_single(page, "refusals_total", "counter", "Requests that were refused memory.",
                 (double)budget->refusals);
}

static void write_own(Page page, const EngineInfo *info, const PrefixStats *prefix) {
    page.family = "tessera_";
    write_single(page, "numa_local_ratio", "gauge",
                 "The share of weight pages on their planned node.", info->numa_local_ratio);
    page.family = "tessera_prefix_cache_";
    write_single(page, "approximate_hits_total", "counter", "Tokens reused after an edit.",
                 (double)prefix->approximate_tokens);
    write_single(page, "bytes", "gauge", "Memory in use, beyond that of running requests.",
                 (double)prefix->bytes);
    write_single(page, "capacity_bytes", "gauge", "The most that may be.",
                 (double)prefix->capacity);
    write_single(page, "snapshots", "gauge", "Recurrent states in memory.", prefix->snapshots);
    write_single(page, "disk_hits_total", "counter", "Tokens read from the disk.",
                 (double)prefix->disk_tokens);
    write_single(page, "disk_bytes", "gauge", "The size of the files.", (double)prefix->disk_bytes);
    write_single(page, "disk_capacity_bytes", "gauge", "The most that it may be.",
                 (double)prefix->disk_capacity);
    write_single(page, "disk_backlog", "gauge", "Snapshots yet to be written.", prefix->unsaved);
    write_single(page, "disk_failures_total", "counter", "Files that could not be read or written.",
                 (double)prefix->disk_failures);
}

// As in vLLM, these are there only with speculation.
static void write_drafts(Page page, const DraftStats *stats, int depth) {
    static const char by_position[] = "spec_decode_num_accepted_tokens_per_pos_total";
    uint64_t accepted = 0;
    describe(page, by_position, "counter", "Accepted drafts, by their place among a step's.");
    for (int i = 0; i < depth; i++) {
        buffer_printf(page.out, "vllm:%s{%s,position=\"%d\"} %" PRIu64 ".0\n", by_position,
                      page.labels, i, stats->accepted[i]);
        accepted += stats->accepted[i];
    }
    write_single(page, "spec_decode_num_drafts_total", "counter",
                 "Steps of a request that had drafts.", (double)stats->drafts);
    write_single(page, "spec_decode_num_draft_tokens_total", "counter", "Drafts that were checked.",
                 (double)stats->tokens);
    write_single(page, "spec_decode_num_accepted_tokens_total", "counter",
                 "Drafts that were accepted.", (double)accepted);
}

static void write_requests(Page page, const Metrics *metrics) {
    static const char *const reasons[] = {
        [FINISH_NONE] = "abort",    [FINISH_STOP] = "stop",   [FINISH_REPETITION] = "repetition",
        [FINISH_LENGTH] = "length", [FINISH_ERROR] = "error",
    };
    write_single(page, "prompt_tokens_total", "counter", "Tokens of the prompts that were read.",
                 (double)metrics->prompt_tokens);
    write_single(page, "generation_tokens_total", "counter", "Tokens generated.",
                 (double)metrics->generated_tokens);
    describe(page, "request_success_total", "counter", "Requests that have ended.");
    for (size_t i = 0; i < COUNT_OF(reasons); i++)
        buffer_printf(page.out,
                      "vllm:request_success_total{%s,finished_reason=\"%s\"} %" PRIu64 ".0\n",
                      page.labels, reasons[i], metrics->finishes[i]);
    for (int i = 0; i < HISTOGRAM_COUNT; i++)
        write_histogram(page, kinds[i], &metrics->histograms[i]);
    write_histogram(page,
                    (HistogramKind){"time_per_output_token_seconds",
                                    "The old name of inter_token_latency_seconds.", token_bounds},
                    &metrics->histograms[BETWEEN_TOKENS]);
}

void metrics_write(Buffer *out, Metrics *metrics, const MemoryBudget *budget,
                   const EngineStats *stats, const EngineInfo *info, const char *model_name) {
    Buffer labels = {0};
    buffer_append(&labels, STR("engine=\"0\",model_name=\""));
    for (const char *at = model_name; *at; at++) {
        if (*at == '"' || *at == '\\')
            buffer_append_byte(&labels, '\\');
        buffer_append_byte(&labels, *at);
    }
    buffer_append_byte(&labels, '"');
    utf8_make_printable(labels.data);

    const Page page = {out, labels.data, "vllm:"};
    write_engine(page, stats, info);
    if (info->most_drafts > 0)
        write_drafts(page, &stats->drafts, info->most_drafts);
    write_own(page, info, &stats->prefix);
    write_images(page, &stats->images);
    write_budget(page, budget);
    pthread_mutex_lock(&metrics->lock);
    write_requests(page, metrics);
    pthread_mutex_unlock(&metrics->lock);
    buffer_free(&labels);
}
