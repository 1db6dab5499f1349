// What a generator tells of its work.
#include "engine/generate/internal.h"

static void add_prefix_stats(const Generator *generator, PrefixStats *sum) {
    const Scheduler *scheduler = &generator->scheduler;
    const PrefixTree *tree = &scheduler->tree;
    sum->prompt_tokens += scheduler->prompt_tokens;
    sum->exact_tokens += scheduler->exact_tokens;
    sum->approximate_tokens += scheduler->approximate_tokens;
    sum->disk_tokens += scheduler->disk_tokens;
    sum->bytes += budget_spent(tree);
    sum->capacity += scheduler->options.budget.idle_bytes;
    sum->snapshots += block_pool_idle_count(&tree->slots);
    sum->unsaved += tree->unsaved_count + generator->connector.is_saving;
}

static void add_image_stats(const ImageStats *own, ImageStats *sum) {
    sum->queries += own->queries;
    sum->hits += own->hits;
    sum->encoded += own->encoded;
    sum->seconds += own->seconds;
    sum->bytes += own->bytes;
}

static void add_queue_stats(const struct SequenceQueue *queue, EngineStats *sum) {
    const Sequence *sequence;
    TAILQ_FOREACH (sequence, queue, link) {
        const PromptProgress *progress = &((const Job *)sequence)->progress;
        sum->prompt_tokens_pending += progress->total - progress->processed;
        sum->stalled += sequence->stalled;
    }
}

void generator_add_stats(Generator *generator, EngineStats *sum) {
    const size_t pages = generator->runtime->capacity.page_count;
    pthread_mutex_lock(&generator->lock);
    const Scheduler *scheduler = &generator->scheduler;
    sum->running += scheduler->running_count;
    sum->waiting += scheduler->waiting_count;
    sum->preemptions += scheduler->preemptions;
    sum->kv_pages += pages;
    sum->kv_pages_used += scheduler->tree.pages.used;
    sum->kv_tokens += pages * PAGE_TOKENS;
    for (int i = 0; i < STEP_SIZE_CLASSES; i++)
        sum->steps[i] += generator->steps[i];
    sum->step_tokens += generator->step_tokens;
    sum->prompt_tokens_computed += generator->prompt_tokens_computed;
    add_queue_stats(&scheduler->running, sum);
    add_queue_stats(&scheduler->waiting, sum);
    sum->step_seconds += generator->step_seconds;
    sum->serial_seconds += generator->serial_seconds;
    add_prefix_stats(generator, &sum->prefix);
    const DraftStats *drafts = &generator->drafter.stats;
    sum->drafts.drafts += drafts->drafts;
    sum->drafts.tokens += drafts->tokens;
    for (int i = 0; i < MAX_DRAFTS; i++)
        sum->drafts.accepted[i] += drafts->accepted[i];
    add_image_stats(&generator->encoder.stats, &sum->images);
    pthread_mutex_unlock(&generator->lock);
}

int generator_list_running(Generator *generator, RunningRequest *requests) {
    int count = 0;
    pthread_mutex_lock(&generator->lock);
    const Sequence *sequence;
    TAILQ_FOREACH (sequence, &generator->scheduler.running, link) {
        const Job *job = (const Job *)sequence;
        requests[count++] = (RunningRequest){.id = sequence->arrival,
                                             .progress = job->progress,
                                             .generated = sequence->length - job->prompt_count,
                                             .max_tokens = job->max_length - job->prompt_count,
                                             .sampling = job->sampling};
    }
    pthread_mutex_unlock(&generator->lock);
    return count;
}

void generator_take_routing(Generator *generator, EngineRouting *sum) {
    pthread_mutex_lock(&generator->lock);
    if (!generator->route_counter)
        generator->route_counter = route_counter_create(&generator->replica->model->config);
    pthread_mutex_unlock(&generator->lock);
    route_counter_take(generator->route_counter, sum);
}

void generator_take_profile(Generator *generator, EngineProfile *sum) {
    pthread_mutex_lock(&generator->lock);
    if (!generator->profiler)
        generator->profiler = profiler_create(generator->replica->pool);
    profiler_take(generator->profiler, sum);
    pthread_mutex_unlock(&generator->lock);
}
