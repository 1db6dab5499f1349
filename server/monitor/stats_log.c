#include "server/monitor/stats_log.h"

#include "engine/base/clock.h"
#include "engine/base/log.h"

static void add_percentage(LogFields *fields, const char *name, uint64_t part, uint64_t whole) {
    if (whole > 0)
        log_add_number(fields, name, 100 * (double)part / (double)whole, 1, "%");
}

double stats_log_update(StatsLog *log, Engine *engine, uint64_t generated) {
    const double time = clock_seconds(), seconds = time - log->since;
    if (seconds < log->interval)
        return log->interval - seconds;
    const EngineStats now = engine_stats(engine), *before = &log->before;
    const uint64_t prompt = now.prompt_tokens_computed - before->prompt_tokens_computed;
    const uint64_t reply = generated - log->generated_before;

    LogFields fields = {0};
    log_add_number(&fields, "prompt_throughput", (double)prompt / seconds, 1, "/s");
    log_add_number(&fields, "generation_throughput", (double)reply / seconds, 1, "/s");
    log_add_count(&fields, "running", now.running);
    log_add_count(&fields, "waiting", now.waiting);
    log_add_count(&fields, "prompt_tokens_pending", now.prompt_tokens_pending);
    log_add_count(&fields, "preemptions", now.preemptions - before->preemptions);
    add_percentage(&fields, "kv_cache_usage", now.kv_pages_used, now.kv_pages);
    add_percentage(&fields, "prefix_cache_hit_rate",
                   now.prefix.exact_tokens - before->prefix.exact_tokens,
                   now.prefix.prompt_tokens - before->prefix.prompt_tokens);
    const bool is_idle = prompt + reply == 0 && now.running + now.waiting == 0;
    log_fields(is_idle ? LOG_DEBUG : LOG_INFO, &fields, "stats");

    *log = (StatsLog){log->interval, time, now, generated};
    return log->interval;
}
