// Starts and stops a generator, and passes jobs and their reports between it and other threads.
#include <signal.h>

#include "engine/base/clock.h"
#include "engine/generate/geometry.h"
#include "engine/generate/internal.h"
#include "engine/generate/reports.h"
#include "engine/generate/waits.h"

static bool is_ready(void *context, Sequence *sequence, Range tokens) {
    Job *job = (Job *)sequence;
    return !job->awaits_mask &&
           prompt_images_prepare(&job->images, context, sequence->salt, tokens);
}

// A job's reader may have left while it was loading.
static void on_loaded(Scheduler *scheduler, Sequence *sequence, double seconds) {
    Job *job = (Job *)sequence;
    job->waits.seconds[WAIT_DISK] += seconds;
    if (job->released) {
        scheduler_remove(scheduler, sequence);
        job_free(job);
    }
}

static void free_generator(Generator *generator) {
    profiler_destroy(&generator->profiler);
    route_counter_destroy(&generator->route_counter);
    disk_connector_stop(&generator->connector);
    for (int i = 0; i < MAX_PASSES; i++)
        job_batch_free(&generator->batches[i]);
    batch_sampler_free(&generator->batch_sampler);
    growth_free(&generator->growth);
    pacer_free(&generator->pacer);
    drafter_free(&generator->drafter);
    scheduler_free(&generator->scheduler);
    encoder_free(&generator->encoder);
    pthread_mutex_destroy(&generator->lock);
    pthread_cond_destroy(&generator->work);
    free((void *)generator->unmasked);
    free(generator);
}

// The threads, and the pool that they start, take no signals: those are for the front end.
static int start_threads(Generator *generator) {
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV); // so that a fault is still reported
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = disk_connector_start(&generator->connector);
    if (!failure)
        failure = pthread_create(&generator->thread, NULL, generator_run_steps, generator);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return failure;
}

Status generator_start(Runtime *runtime, int replica, GeneratorOptions options,
                       Generator **generator, Error *error) {
    const int slots = runtime->capacity.max_num_seqs, rows = runtime->input.max_rows;
    Generator *g = mem_alloc(1, sizeof *g);
    *g = (Generator){
        .runtime = runtime,
        .replica = &runtime->placement->replicas[replica],
        .by_priority = options.by_priority,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .work = PTHREAD_COND_INITIALIZER,
        .unmasked = mem_alloc(slots, sizeof(Job *)),
    };
    const Capacity *capacity = &runtime->capacity;
    const SchedulerOptions scheduling = {
        .page_count = capacity->page_count,
        .slot_count = slots,
        .mapped_pages = capacity->mapped_pages,
        .mapped_slots = capacity->mapped_slots,
        .page_bytes = capacity->page_bytes,
        .slot_bytes = capacity->slot_bytes,
        .budget = {capacity->prefix_bytes, capacity->pool_bytes, &residency_of_caches, g->replica},
        .token_budget = rows,
        .longest_chunk = options.longest_chunk,
        .turn_start = options.turn_start,
        .seam = options.seam,
        .has_disk = options.disk != NULL,
        .is_ready = is_ready,
        .context = &g->encoder,
    };
    encoder_init(&g->encoder, runtime->multimodal.towers[replica], capacity->image_bytes);
    scheduler_init(&g->scheduler, scheduling);
    drafter_init(&g->drafter, options.speculation, g->replica, slots, options.token_count);
    g->connector = (DiskConnector){options.disk, g->replica, &g->scheduler,
                                   &g->lock,     &g->work,   .on_loaded = on_loaded};
    const Geometry geometry = geometry_of(g->replica->model);
    pacer_init(&g->pacer, &g->scheduler, &geometry, options.gap);
    batch_sampler_init(&g->batch_sampler, &runtime->kernels, runtime->config.vocab_size,
                       options.token_count);
    for (int i = 0; i < MAX_PASSES; i++)
        job_batch_init(&g->batches[i], &g->batch_sampler, slots, rows);

    const int failure = start_threads(g);
    if (failure) {
        free_generator(g);
        return FAIL(error, STATUS_IO, "cannot start a thread (%s); raise the limit on processes",
                    strerror(failure));
    }
    *generator = g;
    return STATUS_OK;
}

void generator_stop(Generator **generator) {
    Generator *g = *generator;
    if (!g)
        return;
    pthread_mutex_lock(&g->lock);
    g->stopping = true;
    pthread_cond_signal(&g->work);
    pthread_mutex_unlock(&g->lock);
    pthread_join(g->thread, NULL);
    free_generator(g);
    *generator = NULL;
}

void generator_submit(Generator *generator, Job *job) {
    if (!generator->by_priority)
        job->sequence.priority = 0;
    job->sequence.may_approximate &= !generator->runtime->config.is_deterministic;
    job->submit_time = clock_seconds();
    pthread_mutex_lock(&generator->lock);
    if (job_has_nothing_to_do(job)) {
        job->start_time = clock_seconds();
        reports_post(job, (Report){.kind = EVENT_END, .finish = FINISH_LENGTH});
    } else {
        scheduler_add(&generator->scheduler, &job->sequence);
        pthread_cond_signal(&generator->work);
    }
    pthread_mutex_unlock(&generator->lock);
}

bool generator_next_report(Generator *generator, Job *job, int timeout_ms, Report *report) {
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    const int64_t nanoseconds = deadline.tv_nsec + MAX(timeout_ms, 0) * INT64_C(1000000);
    deadline.tv_sec += nanoseconds / 1000000000;
    deadline.tv_nsec = nanoseconds % 1000000000;

    pthread_mutex_lock(&generator->lock);
    for (int failure = 0; job->report_count == 0 && !failure;)
        failure =
            pthread_cond_clockwait(&job->reported, &generator->lock, CLOCK_MONOTONIC, &deadline);
    const bool found = reports_take(job, report);
    if (job->sequence.stalled && job->report_count == 0) {
        job->waits = waits_of(job);
        scheduler_stall(&generator->scheduler, &job->sequence, false);
        pthread_cond_signal(&generator->work);
    }
    pthread_mutex_unlock(&generator->lock);
    return found;
}

void generator_release(Generator *generator, Job *job) {
    pthread_mutex_lock(&generator->lock);
    job->released = true;
    const bool is_ours = !job->in_flight && !job->sequence.loading; // or else it is freed later
    if (is_ours && !job->finished) {
        generator_remove(generator, job);
        pthread_cond_signal(&generator->work);
    }
    if (is_ours)
        prompt_images_let_go(&job->images);
    pthread_mutex_unlock(&generator->lock);
    if (is_ours)
        job_free(job);
}

double generator_start_time(Generator *generator, const Job *job) {
    pthread_mutex_lock(&generator->lock);
    const double time = job->start_time;
    pthread_mutex_unlock(&generator->lock);
    return time;
}

PromptProgress generator_progress(Generator *generator, const Job *job) {
    pthread_mutex_lock(&generator->lock);
    const PromptProgress progress = job->progress;
    pthread_mutex_unlock(&generator->lock);
    return progress;
}

Waits generator_waits(Generator *generator, const Job *job) {
    pthread_mutex_lock(&generator->lock);
    const Waits waits = waits_of(job);
    pthread_mutex_unlock(&generator->lock);
    return waits;
}

void generator_reset_caches(Generator *generator) {
    pthread_mutex_lock(&generator->lock);
    tree_clear(&generator->scheduler.tree);
    drafter_forget_replies(&generator->drafter);
    encoder_clear(&generator->encoder);
    disk_connector_await_saver(&generator->connector);
    pthread_mutex_unlock(&generator->lock);
}

static const double prompt_tokens_a_decode = 32; // that take the same time, roughly

static double queue_load(const struct SequenceQueue *queue) {
    double load = 0;
    const Sequence *sequence;
    TAILQ_FOREACH (sequence, queue, link) {
        const int done = sequence->running ? sequence->computed : sequence->shared;
        load += 1 + (sequence->length - done) / prompt_tokens_a_decode;
    }
    return load;
}

// The job's own prompt counts twice: to compute it again also takes memory, and delays later jobs.
// So do the others, if it would have to wait for a slot.
double generator_load(Generator *generator, const Job *job) {
    Scheduler *scheduler = &generator->scheduler;
    pthread_mutex_lock(&generator->lock);
    const bool is_full =
        scheduler->running_count + scheduler->waiting_count >= scheduler->options.slot_count;
    const double others =
        (is_full ? 2 : 1) * (queue_load(&scheduler->running) + queue_load(&scheduler->waiting));
    const int uncached = job->prompt_count - scheduler_foresee(scheduler, &job->sequence);
    pthread_mutex_unlock(&generator->lock);
    const Model *model = generator->replica->model;
    return (others + 1 + 2 * uncached / prompt_tokens_a_decode) /
           plan_threads(model->plan, model->teams);
}
