// The step thread: plan, run some of a batch, report, and again. It sleeps while there is no job.
#include "engine/base/clock.h"
#include "engine/generate/internal.h"
#include "engine/generate/reports.h"
#include "engine/generate/waits.h"
#include "engine/model/transfer.h"

_Static_assert((int)MAX_PASSES <= (int)RESIDUAL_STREAMS, "each pass has a residual stream");

#define MOMENT_SECONDS 0.1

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

void generator_remove(Generator *generator, Job *job) {
    drafter_keep_reply(&generator->drafter, job);
    scheduler_remove(&generator->scheduler, &job->sequence);
}

static void release_job(Generator *generator, Job *job) {
    job->in_flight = false;
    if (job->finished || job->released)
        generator_remove(generator, job);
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

void *generator_run_steps(void *context) {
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
