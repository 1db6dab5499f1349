#include "engine/generate/generator.h"

#include <signal.h>

#include "engine/base/clock.h"
#include "engine/generate/archive.h"
#include "engine/generate/drafter.h"
#include "engine/generate/job_batch.h"
#include "engine/generate/profiler.h"
#include "engine/generate/route_counter.h"
#include "engine/model/transfer.h"

struct Generator {
    Runtime *runtime;
    const Replica *replica;
    bool by_priority;
    pthread_t thread;
    Archive archive;
    Drafter drafter;

    pthread_mutex_t lock; // over what follows, and the part of each job that says so
    pthread_cond_t work;
    Scheduler scheduler;
    Encoder encoder;
    bool stopping;
    uint64_t steps[STEP_SIZE_CLASSES], step_tokens, prompt_tokens_computed;
    double step_seconds, serial_seconds;
    Profiler *profiler;          // NULL until it is asked for
    RouteCounter *route_counter; // likewise

    // The step in flight. Only the step thread and its pool touch these.
    Assignment *plan; // [slots]
    int plan_count;
    JobBatch step;
    Job **unmasked; // [slots]: stay in flight after the step, for their next masks
    int unmasked_count;
    StepTimes times;
    double forward_seconds; // of the step before
};

static void post(Job *job, Report report) {
    report.time = clock_seconds();
    report.reuse = (Reuse){job->sequence.reused_exactly, job->sequence.reused_approximately};
    job->reports =
        mem_grow(job->reports, &job->report_capacity, job->report_count + 1, sizeof report);
    job->reports[job->report_count++] = report;
    job->finished = report.finish != FINISH_NONE;
    pthread_cond_signal(&job->reported);
}

// `position` is how far its sequence has been computed. What a preemption undoes counts once.
static void note_progress(Generator *generator, Job *job, int position) {
    const Sequence *sequence = &job->sequence;
    PromptProgress *progress = &job->progress;
    if (progress->processed == progress->total)
        return;
    const int before = progress->processed - progress->cached;
    int skipped = 0; // of the grafts that lie ahead
    for (int i = sequence->grafts_done; i < sequence->graft_count; i++)
        skipped += range_size(sequence->grafts[i].span);
    progress->cached = sequence->reused_exactly + sequence->reused_approximately;
    progress->processed = MIN(MAX(position + skipped, progress->cached + before), progress->total);
    progress->seconds = clock_seconds() - job->start_time;
    generator->prompt_tokens_computed += MAX(0, progress->processed - progress->cached - before);
}

static bool is_ready(void *context, Sequence *sequence, Range tokens) {
    Job *job = (Job *)sequence;
    return !job->awaits_mask &&
           prompt_images_prepare(&job->images, context, sequence->salt, tokens);
}

static void plan_step(Generator *generator) {
    generator->plan_count = scheduler_plan(&generator->scheduler, generator->plan);
    for (int i = 0; i < generator->plan_count; i++) {
        Job *job = (Job *)generator->plan[i].sequence;
        job->in_flight = true;
        if (job->start_time == 0)
            job_start(job);
        note_progress(generator, job, job->sequence.computed);
    }
    drafter_plan(&generator->drafter, &generator->scheduler, generator->plan,
                 generator->plan_count);
}

// Without the lock. Other threads only read the jobs that are in flight, and not their drafts.
static void run_step(Generator *generator, Profiler *profiler, RouteCounter *route_counter) {
    JobBatch *step = &generator->step;
    StepTimes *times = &generator->times;
    times->start = clock_seconds();
    transfer_copy(generator->replica, &generator->scheduler.copying);
    encoder_work(&generator->encoder, generator->forward_seconds);
    drafter_propose(&generator->drafter);
    job_batch_fill(step, generator->plan, generator->plan_count);
    if (step->batch.row_count == 0)
        return;
    times->forward_start = clock_seconds();
    step->batch.watches = profiler ? profiler_begin_pass(profiler, times->forward_start) : NULL;
    if (route_counter)
        route_counter_forward(route_counter, generator->replica, step->batch);
    else
        replica_forward(generator->replica, &step->batch);
    times->forward_end = clock_seconds();
    generator->forward_seconds = times->forward_end - times->forward_start;
    job_batch_judge(step);
    drafter_commit(&generator->drafter, &step->batch, step->jobs);
    times->end = clock_seconds();
}

static void release_job(Generator *generator, Job *job) {
    job->in_flight = false;
    if (job->finished || job->released)
        scheduler_remove(&generator->scheduler, &job->sequence);
    if (job->released)
        job_free(job);
}

// Once the device has failed, nothing that a step computes may reach a client or the cache.
static void fail_step(Generator *generator) {
    for (int i = 0; i < generator->plan_count; i++) {
        Job *job = (Job *)generator->plan[i].sequence;
        scheduler_abandon(&generator->scheduler, &generator->plan[i]);
        post(job, (Report){.kind = EVENT_END, .finish = FINISH_ERROR});
        release_job(generator, job);
    }
}

static void finish_step(Generator *generator) {
    const Batch *batch = &generator->step.batch;
    if (batch->row_count > 0)
        generator->steps[__builtin_ctzl(next_power_of_two(batch->row_count))]++;
    generator->step_tokens += batch->row_count;
    if (batch->row_count > 0 && batch->watches)
        profiler_add_step(generator->profiler, batch, &generator->times);
    drafter_finish(&generator->drafter, batch);
    for (int i = 0; i < batch->scored_count; i++) {
        Scored *scored = &generator->step.scored[i];
        if (!scored->counts)
            continue;
        // A reply may end among accepted drafts. The cache keeps those with their state.
        const Report report = job_advance(scored->job, scored->position, &scored->pick);
        if (!scored->job->finished) {
            post(scored->job, report);
            scored->pick.top = NULL;
        }
    }
    for (int i = 0; i < generator->plan_count; i++) {
        Job *job = (Job *)generator->plan[i].sequence;
        generator->plan[i].accepted = job_accepted(job);
        scheduler_advance(&generator->scheduler, &generator->plan[i]);
        note_progress(generator, job, job->sequence.computed);
        if (!job->finished && job_has_nothing_to_do(job))
            post(job, (Report){.kind = EVENT_END, .finish = FINISH_LENGTH});
        if (job->awaits_mask && !job->finished && !job->released)
            generator->unmasked[generator->unmasked_count++] = job;
        else
            release_job(generator, job);
    }
}

// Lets go of the lock meanwhile, so that readers get their tokens.
static void find_masks(Generator *generator) {
    const int count = generator->unmasked_count;
    if (count > 0)
        pthread_mutex_unlock(&generator->lock);
    job_batch_find_masks(&generator->step, generator->unmasked, count);
    if (count > 0)
        pthread_mutex_lock(&generator->lock);
    for (int i = 0; i < count; i++)
        release_job(generator, generator->unmasked[i]);
    generator->unmasked_count = 0;
}

static void *run_steps(void *context) {
    Generator *generator = context;
    pthread_mutex_lock(&generator->lock);
    double serial_since = clock_seconds();
    while (!generator->stopping) {
        plan_step(generator);
        archive_notify(&generator->archive);
        if (generator->plan_count == 0 && !generator->encoder.current) {
            pthread_cond_wait(&generator->work, &generator->lock);
            serial_since = clock_seconds();
            continue;
        }
        const double step_start = clock_seconds();
        generator->serial_seconds += step_start - serial_since;
        Profiler *profiler = generator->profiler;
        RouteCounter *route_counter = generator->route_counter;
        pthread_mutex_unlock(&generator->lock);
        const Device *device = generator->runtime->device;
        if (!device_failure(device))
            run_step(generator, profiler, route_counter);
        serial_since = clock_seconds();
        pthread_mutex_lock(&generator->lock);
        generator->step_seconds += serial_since - step_start;
        if (device_failure(device))
            fail_step(generator);
        else
            finish_step(generator);
        encoder_settle(&generator->encoder);
        find_masks(generator);
    }
    pthread_mutex_unlock(&generator->lock);
    pool_leave();
    return NULL;
}

// A job whose reader left while it was loading.
static void drop_if_released(Scheduler *scheduler, Sequence *sequence) {
    Job *job = (Job *)sequence;
    if (job->released) {
        scheduler_remove(scheduler, sequence);
        job_free(job);
    }
}

static void free_generator(Generator *generator) {
    profiler_destroy(&generator->profiler);
    route_counter_destroy(&generator->route_counter);
    archive_stop(&generator->archive);
    job_batch_free(&generator->step);
    drafter_free(&generator->drafter);
    scheduler_free(&generator->scheduler);
    encoder_free(&generator->encoder);
    pthread_mutex_destroy(&generator->lock);
    pthread_cond_destroy(&generator->work);
    free(generator->plan);
    free((void *)generator->unmasked);
    free(generator);
}

// The threads, and the pool that they start, take no signals: those are for the front end.
static int start_threads(Generator *generator) {
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV); // so that a fault is still reported
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = archive_start(&generator->archive);
    if (!failure)
        failure = pthread_create(&generator->thread, NULL, run_steps, generator);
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
        .plan = mem_alloc(slots, sizeof *g->plan),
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
        .budget = {capacity->prefix_bytes, capacity->pool_bytes, transfer_discard_page,
                   transfer_discard_slot, g->replica},
        .token_budget = rows,
        .longest_chunk = options.longest_chunk,
        .turn_start = options.turn_start,
        .seam = options.seam,
        .has_disk = options.disk != NULL,
        .is_ready = is_ready,
        .context = &g->encoder,
    };
    encoder_init(&g->encoder, runtime->sight.towers[replica], capacity->image_bytes);
    scheduler_init(&g->scheduler, scheduling);
    drafter_init(&g->drafter, options.speculation, g->replica, slots, options.token_count);
    g->archive = (Archive){options.disk, g->replica, &g->scheduler,
                           &g->lock,     &g->work,   .on_loaded = drop_if_released};
    job_batch_init(&g->step, &runtime->kernels, slots, rows, runtime->config.vocab_size,
                   options.token_count);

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
    pthread_mutex_lock(&generator->lock);
    if (job_has_nothing_to_do(job)) {
        job->start_time = clock_seconds();
        post(job, (Report){.kind = EVENT_END, .finish = FINISH_LENGTH});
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
    const bool found = job->report_count > 0;
    if (found) {
        *report = job->reports[job->reports_read++];
        report->backlog_bytes =
            job->report_capacity * (sizeof *report + report->pick.top_count * sizeof(TokenScore));
        if (job->reports_read == job->report_count)
            job->reports_read = job->report_count = 0;
    }
    pthread_mutex_unlock(&generator->lock);
    return found;
}

void generator_release(Generator *generator, Job *job) {
    pthread_mutex_lock(&generator->lock);
    job->released = true;
    const bool is_ours = !job->in_flight && !job->sequence.loading; // or else it is freed later
    if (is_ours && !job->finished) {
        scheduler_remove(&generator->scheduler, &job->sequence);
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

static void add_prefix_stats(const Generator *generator, PrefixStats *sum) {
    const Scheduler *scheduler = &generator->scheduler;
    const PrefixTree *tree = &scheduler->tree;
    sum->prompt_tokens += scheduler->prompt_tokens;
    sum->exact_tokens += scheduler->exact_tokens;
    sum->approximate_tokens += scheduler->approximate_tokens;
    sum->disk_tokens += scheduler->disk_tokens;
    sum->bytes += budget_spent(tree);
    sum->capacity += scheduler->options.budget.idle_bytes;
    sum->snapshots += stock_idle_count(&tree->slots);
    sum->unsaved += tree->unsaved_count + generator->archive.is_saving;
}

static void add_image_stats(const ImageStats *own, ImageStats *sum) {
    sum->queries += own->queries;
    sum->hits += own->hits;
    sum->encoded += own->encoded;
    sum->seconds += own->seconds;
    sum->bytes += own->bytes;
}

static uint64_t count_pending(const struct SequenceQueue *queue) {
    uint64_t tokens = 0;
    const Sequence *sequence;
    TAILQ_FOREACH (sequence, queue, link) {
        const PromptProgress *progress = &((const Job *)sequence)->progress;
        tokens += progress->total - progress->processed;
    }
    return tokens;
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
    sum->prompt_tokens_pending +=
        count_pending(&scheduler->running) + count_pending(&scheduler->waiting);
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
