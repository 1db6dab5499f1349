#include "engine/generate/waits.h"

#include "engine/base/clock.h"

// A stretch of the step thread's time, and the shares of what it went to.
typedef struct {
    double start, end;
    double images, prefill, decode;
} Work;

// A job may have arrived meanwhile.
static double seconds_present(const Job *job, const Work *work) {
    return MAX(0, work->end - MAX(work->start, job->submit_time));
}

// For a job that nothing but the work itself holds up.
static void add_shares(Job *job, const Work *work) {
    const double seconds = seconds_present(job, work);
    job->waits.seconds[WAIT_IMAGES] += work->images * seconds;
    job->waits.seconds[WAIT_PREFILL] += work->prefill * seconds;
    if (!job->sequence.planned || job->sequence.paused)
        job->waits.seconds[WAIT_DECODE] += work->decode * seconds;
}

static void add_waiting(Scheduler *scheduler, const Work *work) {
    int free_pages = scheduler->options.page_count - scheduler->tree.pages.used;
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->waiting, link) {
        Job *job = (Job *)sequence;
        if (sequence->stalled)
            continue;
        if (!sequence->leader && free_pages >= 0)
            free_pages -= CEIL_DIV(sequence_left(sequence), PAGE_TOKENS);
        const WaitCause cause = job->start_time > 0               ? WAIT_PREEMPTED
                                : !scheduler_may_admit(scheduler) ? WAIT_SLOT
                                : sequence->leader                ? WAIT_PREFIX
                                : free_pages < 0                  ? WAIT_KV
                                                                  : WAIT_CAUSES;
        if (cause == WAIT_CAUSES)
            add_shares(job, work);
        else
            job->waits.seconds[cause] += seconds_present(job, work);
    }
}

// Stalls and loading are timed where they end.
static void add_work(Scheduler *scheduler, const Work *work) {
    add_waiting(scheduler, work);
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->running, link) {
        Job *job = (Job *)sequence;
        if (sequence->loading || sequence->stalled)
            continue;
        if (sequence->page_count * PAGE_TOKENS < sequence->length && work->images == 0)
            job->waits.seconds[WAIT_KV] += seconds_present(job, work);
        else
            add_shares(job, work);
    }
}

static int prefill_rows(const Assignment *assignment) {
    const Sequence *sequence = assignment->sequence;
    const bool decodes =
        sequence->computed >= sequence->prompt_count && sequence->length - sequence->computed == 1;
    return decodes ? 0 : assignment->tokens;
}

void waits_add_turn(Scheduler *scheduler, const StepPlan *plan, double start) {
    int rows = 0, prefill = 0;
    for (int i = 0; i < plan->count; i++) {
        rows += plan->assignments[i].tokens;
        prefill += prefill_rows(&plan->assignments[i]);
    }
    if (rows == 0)
        return;
    const double share = (double)prefill / rows;
    const Work work = {start, clock_seconds(), .prefill = share, .decode = 1 - share};
    add_work(scheduler, &work);

    // Its own prompt is no wait.
    for (int i = 0; i < plan->count; i++) {
        Job *job = (Job *)plan->assignments[i].sequence;
        job->waits.seconds[WAIT_PREFILL] -=
            seconds_present(job, &work) * prefill_rows(&plan->assignments[i]) / rows;
    }
}

void waits_add_image(Scheduler *scheduler, double start) {
    add_work(scheduler, &(Work){start, clock_seconds(), .images = 1});
}

Waits waits_of(const Job *job) {
    Waits waits = job->waits;
    if (job->sequence.stalled)
        waits.seconds[WAIT_CLIENT] += clock_seconds() - job->stall_time;
    return waits;
}
