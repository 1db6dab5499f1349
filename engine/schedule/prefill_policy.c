#include "engine/schedule/prefill_policy.h"

enum {
    SHORT_TOKENS = 128 // a prompt with no more left is not worth passing
};

bool prefill_overtakes(const Sequence *a, const Sequence *b) {
    if (a->priority != b->priority)
        return a->priority < b->priority;
    return sequence_left(b) > SHORT_TOKENS && sequence_left(a) <= sequence_left(b) / 2;
}

static bool is_shorter(const Sequence *a, const Sequence *b) {
    if (a->priority != b->priority || sequence_left(a) == sequence_left(b))
        return sequence_goes_before(a, b);
    return sequence_left(a) < sequence_left(b);
}

static void consider(Prompts *prompts, Sequence *sequence) {
    if (!prompts->oldest || sequence_goes_before(sequence, prompts->oldest))
        prompts->oldest = sequence;
    if (!prompts->shortest || is_shorter(sequence, prompts->shortest))
        prompts->shortest = sequence;
    if (sequence->paused &&
        (!prompts->shortest_paused || is_shorter(sequence, prompts->shortest_paused)))
        prompts->shortest_paused = sequence;
}

Prompts prefill_candidates(const Scheduler *scheduler, bool may_admit) {
    Prompts prompts = {0};
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->running, link)
        if (sequence->paused || (sequence_is_free(sequence) && !sequence_decodes(sequence)))
            consider(&prompts, sequence);
    if (may_admit && scheduler_may_admit(scheduler))
        TAILQ_FOREACH (sequence, &scheduler->waiting, link)
            if (!sequence->leader && !sequence->stalled)
                consider(&prompts, sequence);
    return prompts;
}

Sequence *prefill_choose(Prompts prompts, bool may_pass) {
    Sequence *oldest = prompts.oldest, *paused = prompts.shortest_paused;
    if (!oldest || !may_pass || (!oldest->running && oldest->overtaken >= MAX_OVERTAKEN) ||
        !prefill_overtakes(prompts.shortest, oldest))
        return oldest;
    // Few passes can be paused at once, so one that is passing yields only to a much shorter one.
    if (paused && prefill_overtakes(paused, oldest) && !prefill_overtakes(prompts.shortest, paused))
        return paused;
    return prompts.shortest;
}
