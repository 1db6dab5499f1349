#include "engine/generate/generator.h"

#include <signal.h>

#include "engine/base/clock.h"
#include "engine/generate/disk_connector.h"
#include "engine/generate/drafter.h"
#include "engine/generate/geometry.h"
#include "engine/generate/job_batch.h"
#include "engine/generate/profiler.h"
#include "engine/generate/reports.h"
#include "engine/generate/route_counter.h"
#include "engine/generate/waits.h"
#include "engine/model/residency.h"
#include "engine/model/transfer.h"
#include "engine/schedule/pacer.h"

_Static_assert((int)MAX_PASSES <= (int)RESIDUAL_STREAMS, "each pass has a residual stream");

#define MOMENT_SECONDS 0.1

struct Generator {
    Runtime *runtime;
    const Replica *replica;
    bool by_priority;
    pthread_t thread;
    DiskConnector connector;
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

    // The steps in flight. Only the step thread and its pool touch these.
    Pacer pacer;
    JobBatch batches[MAX_PASSES]; // of the pacer's passes
    BatchSampler batch_sampler;
    Growth growth;
    Job **unmasked; // [slots]: stay in flight after the step, for their next masks
    int unmasked_count;
    StepTimes times; // of the last turn
};

static bool is_ready(void *context, Sequence *sequence, Range tokens) {
    Job *job = (Job *)sequence;
    return !job->awaits_mask &&
           prompt_images_prepare(&job->images, context, sequence->salt, tokens);
}

static JobBatch *batch_of(Generator *generator, const Pass *pass) {
    return &generator->batches[pass - generator->pacer.passes];
}

static Job *job_of(const Pass *pass, int index) {
    return (Job *)pass->plan.assignments[index].sequence;
}

static void begin_turn(Generator *generator, const Pass *pass) {
    for (int i = 0; i < pass->plan.count; i++) {
        Job *job = job_of(pass, i);
        job->in_flight = true;
        if (job->start_time == 0)
            job_start(job);
        generator->prompt_tokens_computed += reports_note_progress(job);
    }
    drafter_plan(&generator->drafter, &generator->scheduler, &pass->plan, pass->is_whole);
}

// Takes the memory that the turn writes for the first time, with all threads at once. Otherwise one
// thread after another would fault inside the step, while the rest wait.
static void grow_caches(Generator *generator, const StepPlan *plan) {
    Growth *growth = &generator->growth;
    const Replica *replica = generator->replica;
    const Copying *copying = &generator->scheduler.copying;
    for (size_t i = 0; i < copying->kv_count; i++)
        growth_add(growth, replica, ITEM_PAGE, copying->kv[i].to_page);
    for (size_t i = 0; i < copying->state_count; i++)
        growth_add(growth, replica, ITEM_SLOT, copying->states[i].to_slot);
    for (const Assignment *work = plan->assignments; work < plan->assignments + plan->count;
         work++) {
        const Sequence *sequence = work->sequence;
        const int end = CEIL_DIV(sequence->computed + work->tokens + MAX_DRAFTS, PAGE_TOKENS);
        for (int i = sequence->computed / PAGE_TOKENS; i < MIN(end, sequence->page_count); i++)
            growth_add(growth, replica, ITEM_PAGE, sequence->pages[i]);
        growth_add(growth, replica, ITEM_SLOT, sequence->slot);
        for (int i = 0; i < work->snapshot_count; i++)
            growth_add(growth, replica, ITEM_SLOT, work->snapshots[i].slot);
    }
    growth_populate(growth, replica);
}

// Without the lock. Other threads only read the jobs that are in flight, and not their drafts.
static void run_turn(Generator *generator, Pass *pass, Profiler *profiler,
                     RouteCounter *route_counter) {
    const Replica *replica = generator->replica;
    JobBatch *step = batch_of(generator, pass);
    Batch *batch = &step->batch;
    StepTimes *times = &generator->times;
    times->start = clock_seconds();
    replica_select(replica, (int)(step - generator->batches));
    grow_caches(generator, &pass->plan);
    transfer_copy(replica, &generator->scheduler.copying);
    drafter_propose(&generator->drafter);
    if (pass->blocks_done == 0)
        job_batch_fill(step, pass->plan.assignments, pass->plan.count);
    times->forward_start = times->forward_end = times->end = clock_seconds();
    if (batch->row_count == 0)
        return;

    pass->layer_blocks = replica_layer_blocks(replica, batch->row_count);
    pass->mixer_pieces = replica_mixer_pieces(replica, batch->row_count);
    pass->head_blocks = CEIL_DIV(batch->scored_count, HEAD_ROWS);
    batch->blocks = pacer_blocks(&generator->pacer, pass, times->forward_start);
    batch->watches = profiler ? profiler_begin_pass(profiler, times->forward_start) : NULL;
    if (route_counter)
        route_counter_forward(route_counter, replica, *batch);
    else
        replica_forward(replica, batch);
    times->forward_end = clock_seconds();
    if (batch->blocks.end == pass->layer_blocks + pass->head_blocks) {
        job_batch_judge(step);
        drafter_commit(&generator->drafter, batch, step->jobs);
    }
    times->end = clock_seconds();
}

static void stall(Generator *generator, Job *job) {
    job->stall_time = clock_seconds();
    scheduler_stall(&generator->scheduler, &job->sequence, true);
}

static void remove_job(Generator *generator, Job *job) {
    drafter_keep_reply(&generator->drafter, job);
    scheduler_remove(&generator->scheduler, &job->sequence);
}

static void release_job(Generator *generator, Job *job) {
    job->in_flight = false;
    if (job->finished || job->released)
        remove_job(generator, job);
    else if (reports_pile_up(job))
        stall(generator, job);
    if (job->released)
        job_free(job);
}

// Its recurrent states are between two positions, or its device has failed. So nothing that it has
// computed may reach a client or the cache.
static void abandon_step(Generator *generator, Pass *pass, bool has_failed) {
    for (int i = 0; i < pass->plan.count; i++) {
        scheduler_abandon(&generator->scheduler, &pass->plan.assignments[i], !has_failed);
        reports_post(job_of(pass, i), (Report){.kind = EVENT_END, .finish = FINISH_ERROR});
        release_job(generator, job_of(pass, i));
    }
    pacer_end(pass);
}

// One that is nearly done is finished, for the cache.
static void abandon_unwanted(Generator *generator) {
    Pacer *pacer = &generator->pacer;
    for (Pass *pass = pacer->passes; pass < pacer->passes + MAX_PASSES; pass++) {
        bool is_wanted = pass->plan.count == 0;
        for (int i = 0; i < pass->plan.count; i++)
            is_wanted |= !job_of(pass, i)->released;
        if (!is_wanted && (generator->stopping || pacer_seconds_left(pacer, pass) > MOMENT_SECONDS))
            abandon_step(generator, pass, false);
    }
}

static void advance_job(Generator *generator, Assignment *assignment) {
    Job *job = (Job *)assignment->sequence;
    assignment->accepted = job_accepted(job);
    scheduler_advance(&generator->scheduler, assignment);
    generator->prompt_tokens_computed += reports_note_progress(job);
    if (!job->finished && job_has_nothing_to_do(job))
        reports_post(job, (Report){.kind = EVENT_END, .finish = FINISH_LENGTH});
    if (job->awaits_mask && !job->finished && !job->released)
        generator->unmasked[generator->unmasked_count++] = job;
    else
        release_job(generator, job);
}

// Jobs that wait for an image or a mask do not wait for the rest of the step too.
static void pause_step(Generator *generator, StepPlan *plan) {
    int kept = 0;
    for (Assignment *work = plan->assignments; work < plan->assignments + plan->count; work++) {
        if (work->tokens == 0) {
            advance_job(generator, work);
        } else {
            generator->prompt_tokens_computed += reports_note_progress((Job *)work->sequence);
            plan->assignments[kept++] = *work;
        }
    }
    plan->count = kept;
}

static void finish_step(Generator *generator, Pass *pass) {
    JobBatch *step = batch_of(generator, pass);
    const Batch *batch = &step->batch;
    if (batch->row_count > 0)
        generator->steps[__builtin_ctzl(next_power_of_two(batch->row_count))]++;
    generator->step_tokens += batch->row_count;
    drafter_finish(&generator->drafter, batch);
    for (Scored *scored = step->scored; scored < step->scored + batch->scored_count; scored++) {
        if (!scored->counts)
            continue;
        // A reply may end among accepted drafts. The cache keeps those with their state.
        const Report report = job_advance(scored->job, scored->position, &scored->sampled);
        if (!scored->job->finished) {
            reports_post(scored->job, report);
            scored->sampled.top = NULL;
        }
    }
    for (int i = 0; i < pass->plan.count; i++)
        advance_job(generator, &pass->plan.assignments[i]);
    pacer_end(pass);
}

// Replies wait for their drafts too, but copies from the cache say nothing of a chunk's cost.
static void end_turn(Generator *generator, Pass *pass) {
    const Batch *batch = &batch_of(generator, pass)->batch;
    const StepTimes *times = &generator->times;
    if (batch->watches)
        profiler_add_step(generator->profiler, batch, times);
    const double seconds =
        pass->load.rows > 0 ? times->forward_end - times->forward_start : times->end - times->start;
    if (pacer_record(&generator->pacer, pass, batch->blocks, seconds, times->end))
        finish_step(generator, pass);
    else
        pause_step(generator, &pass->plan);
}

// Lets go of the lock meanwhile, so that readers get their tokens.
static void find_masks(Generator *generator) {
    const int count = generator->unmasked_count;
    const double start = clock_seconds();
    if (count > 0)
        pthread_mutex_unlock(&generator->lock);
    batch_sampler_find_masks(&generator->batch_sampler, generator->unmasked, count);
    if (count > 0)
        pthread_mutex_lock(&generator->lock);
    for (int i = 0; i < count; i++) {
        generator->unmasked[i]->waits.seconds[WAIT_GRAMMAR] += clock_seconds() - start;
        release_job(generator, generator->unmasked[i]);
    }
    generator->unmasked_count = 0;
}

// These two let go of the lock while they compute, and return how long that was.

static double take_turn(Generator *generator, Pass *pass) {
    begin_turn(generator, pass);
    Profiler *profiler = generator->profiler;
    RouteCounter *route_counter = generator->route_counter;
    const Device *device = generator->runtime->device;
    const double start = clock_seconds();
    pthread_mutex_unlock(&generator->lock);
    if (!device_failure(device))
        run_turn(generator, pass, profiler, route_counter);
    const double seconds = clock_seconds() - start;
    pthread_mutex_lock(&generator->lock);
    waits_add_turn(&generator->scheduler, &pass->plan, start);
    if (device_failure(device))
        abandon_step(generator, pass, true);
    else
        end_turn(generator, pass);
    find_masks(generator);
    return seconds;
}

static double encode_image(Generator *generator, double step_seconds) {
    if (!generator->encoder.current)
        return 0;
    const double start = clock_seconds();
    pthread_mutex_unlock(&generator->lock);
    if (!device_failure(generator->runtime->device))
        encoder_work(&generator->encoder, step_seconds, pacer_slack(&generator->pacer, start));
    const double seconds = clock_seconds() - start;
    pthread_mutex_lock(&generator->lock);
    waits_add_image(&generator->scheduler, start);
    encoder_settle(&generator->encoder);
    return seconds;
}

static void *run_steps(void *context) {
    Generator *generator = context;
    pthread_mutex_lock(&generator->lock);
    for (abandon_unwanted(generator); !generator->stopping; abandon_unwanted(generator)) {
        const double start = clock_seconds();
        Pass *pass = pacer_choose(&generator->pacer, start);
        disk_connector_notify(&generator->connector);
        if (!pass && !generator->encoder.current) {
            pthread_cond_wait(&generator->work, &generator->lock);
            continue;
        }
        double seconds = pass ? take_turn(generator, pass) : 0;
        seconds += encode_image(generator, seconds);
        generator->step_seconds += seconds;
        generator->serial_seconds += clock_seconds() - start - seconds;
    }
    pthread_mutex_unlock(&generator->lock);
    pool_leave();
    return NULL;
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
        remove_job(generator, job);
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
