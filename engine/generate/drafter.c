#include "engine/generate/drafter.h"

#include "engine/base/clock.h"
#include "engine/generate/geometry.h"

enum {
    LAST_TOKENS = 64, // added tokens, such as </think>, have the highest ids, and are always marked
    INDEXED_A_STEP = 1 << 14, // tokens of a job, since the lock is held meanwhile
    TRUSTED_MATCH = 8,        // it knows better than the tokenizer how the model spells forced text
};

static const ModelConfig *config_of(const Drafter *drafter) {
    return &drafter->replica->model->config;
}

void drafter_init(Drafter *drafter, Speculation options, const Replica *replica, int slots,
                  int token_count) {
    const Geometry geometry = geometry_of(replica->model);
    *drafter = (Drafter){
        .options = options,
        .replica = replica,
        .token_count = token_count,
        .policy = draft_policy_create(&geometry, options.is_fixed, options.least_chance),
        .suffixes = options.most_copied > 0 ? suffix_index_create() : NULL,
        .jobs = mem_alloc(slots, sizeof(Job *)),
        .offers = mem_alloc(slots, sizeof *drafter->offers),
        .outcomes = mem_alloc(slots, sizeof *drafter->outcomes),
        .following = mem_alloc(replica->workspaces->max_rows, sizeof *drafter->following),
        .following_embeddings = mem_alloc(replica->workspaces->max_rows, sizeof(float *)),
        .marks = mem_alloc(draft_mark_words(replica->model->config.vocab_size), sizeof(uint64_t)),
    };
}

void drafter_free(Drafter *drafter) {
    free((void *)drafter->jobs);
    free(drafter->offers);
    free(drafter->suffixes);
    token_list_free(&drafter->forced);
    free(drafter->outcomes);
    free(drafter->following);
    free((void *)drafter->following_embeddings);
    free(drafter->marks);
}

void drafter_keep_reply(Drafter *drafter, const Job *job) {
    const Sequence *sequence = &job->sequence;
    if (drafter->options.keeps_replies && sequence->length > job->prompt_count)
        suffix_index_keep_reply(drafter->suffixes,
                                (Prefix){job->tokens.ids, sequence->length, sequence->salt},
                                job->prompt_count);
}

void drafter_forget_replies(Drafter *drafter) {
    if (drafter->options.keeps_replies)
        suffix_index_forget_replies(drafter->suffixes);
}

// Free drafts

static Token *draft_room(const Job *job) {
    return job->tokens.ids + job->sequence.length;
}

// Adds to the job's free drafts, up to `most` in all. Returns the length of the match.
static int copy_drafts(const Drafter *drafter, Job *job, int most) {
    const Speculation *options = &drafter->options;
    Proposal *free = &job->drafts.free;
    const SuffixDraft draft =
        suffix_index_draft(drafter->suffixes, &job->drafts.text, job->tokens.ids,
                           job->sequence.length + free->count, most - free->count);
    const int count =
        draft.matched < options->shortest_match
            ? 0
            : (int)fminf((float)draft.count, options->match_factor * (float)draft.matched);
    for (int i = 0; i < count; i++)
        free->kinds[free->count++] = draft_kind_copied(draft.matched + i);
    return draft.matched;
}

// If the grammar forces any, they take the place of the job's free drafts.
static bool force_drafts(Drafter *drafter, Job *job, int most) {
    TokenList *forced = &drafter->forced;
    Proposal *free = &job->drafts.free;
    forced->count = 0;
    if (job->masks[0])
        constraint_forced_tokens(job->constraint, forced);
    if (forced->count == 0)
        return false;
    free->count = MIN((int)forced->count, most);
    for (int i = 0; i < free->count; i++) {
        draft_room(job)[i] = forced->ids[i];
        free->kinds[i] = i + 1 < (int)forced->count ? DRAFT_FORCED : DRAFT_LAST_FORCED;
    }
    return true;
}

// Nothing follows a stop token, so its row would be wasted.
static int until_stop(const Job *job, int count) {
    for (int i = 0; i < count; i++)
        if (token_list_has(&job->stop_tokens, draft_room(job)[i]))
            return i;
    return count;
}

static void make_free_drafts(Drafter *drafter, Job *job, int most) {
    Drafts *drafts = &job->drafts;
    drafts->text.key = job->sequence.arrival;
    drafts->text.sees_replies &= drafter->options.keeps_replies;
    suffix_index_add(drafter->suffixes, &drafts->text, job->tokens.ids,
                     MIN(job->sequence.length, drafts->text.indexed + INDEXED_A_STEP));
    if (copy_drafts(drafter, job, most) < TRUSTED_MATCH && force_drafts(drafter, job, most))
        copy_drafts(drafter, job, most);
    drafts->free.count = until_stop(job, drafts->free.count);
    memcpy(drafts->free.tokens, draft_room(job), drafts->free.count * sizeof(Token));
}

// The head needs the hidden state of the last computed token, which the prefix cache does not keep.
static DraftOffer make_offer(Drafter *drafter, Job *job) {
    const Speculation *options = &drafter->options;
    const int left = job->max_length - job->sequence.length - 1;
    token_list_reserve(&job->tokens, MAX_DRAFTS);
    if (drafter->suffixes)
        make_free_drafts(drafter, job, MIN(options->most_copied, left));
    const bool has_hidden = job->drafts.hidden_end == job->sequence.computed;
    return (DraftOffer){&job->drafts.acceptance, &job->drafts.free,
                        .most_predicted = has_hidden ? MIN(options->most_predicted, left) : 0};
}

void drafter_plan(Drafter *drafter, Scheduler *scheduler, const StepPlan *step, bool may_draft) {
    const Assignment *plan = step->assignments;
    int rows = drafter->replica->workspaces->max_rows;
    drafter->job_count = 0;
    for (int i = 0; i < step->count && speculation_depth(&drafter->options) > 0; i++) {
        Job *job = (Job *)plan[i].sequence;
        const Sequence *sequence = &job->sequence;
        Drafts *drafts = &job->drafts;
        rows -= plan[i].tokens;
        drafts->free.count = drafts->predicted.count = drafts->checked = drafts->right = 0;
        if (!may_draft || plan[i].tokens == 0 || sequence->computed < sequence->length - 1 ||
            sequence->length == job->prompt_count)
            continue;
        drafter->offers[drafter->job_count] = make_offer(drafter, job);
        drafter->jobs[drafter->job_count++] = job;
    }
    if (drafter->job_count == 0)
        return;

    draft_policy_choose(&drafter->policy, drafter->offers, drafter->job_count,
                        MIN(rows, config_of(drafter)->draft_rows));
    for (int i = 0; i < drafter->job_count; i++) {
        Job *job = drafter->jobs[i];
        const DraftOffer *offer = &drafter->offers[i];
        job->drafts.checked = scheduler_make_room(scheduler, &job->sequence, offer->depth);
        const bool tries_head =
            offer->most_predicted > 0 && draft_policy_wants_trial(&drafter->policy);
        job->drafts.predicted.count = MAX(offer->predicts ? job->drafts.checked : 0, tries_head);
    }
}

// The MTP head's drafts

// Adds the job's tokens to those that the step's drafts may be.
static void mark_tokens(Drafter *drafter, Job *job) {
    Drafts *drafts = &job->drafts;
    const size_t words = draft_mark_words(config_of(drafter)->vocab_size);
    if (!drafts->marks)
        drafts->marks = mem_alloc(words, sizeof *drafts->marks);
    for (; drafts->marked < job->sequence.length; drafts->marked++)
        draft_mark(drafts->marks, job->tokens.ids[drafts->marked]);
    for (size_t i = 0; i < words; i++)
        drafter->marks[i] |= drafts->marks[i];
}

static void run_head(Drafter *drafter, const DraftRequest *requests, int count) {
    for (int id = MAX(drafter->token_count - LAST_TOKENS, 0); id < drafter->token_count; id++)
        draft_mark(drafter->marks, id);
    drafter->timing.head_turns += requests->depth;
    replica_draft(drafter->replica, &(Drafting){requests, count, drafter->marks});
    memset(drafter->marks, 0, draft_mark_words(config_of(drafter)->vocab_size) * sizeof(uint64_t));
}

static void draft_with_head(Drafter *drafter) {
    DraftRequest requests[HEAD_ROWS];
    int count = 0;
    for (int depth = drafter->options.most_predicted; depth > 0; depth--) {
        for (int i = 0; i < drafter->job_count; i++) {
            Job *job = drafter->jobs[i];
            if (job->drafts.predicted.count != depth)
                continue;
            const int computed = job->sequence.computed;
            mark_tokens(drafter, job);
            requests[count++] = (DraftRequest){
                .pages = job->sequence.pages,
                .position = computed - 1,
                .rope_lag = computed - prompt_images_position(&job->images, computed).axes[0],
                .hidden = job->drafts.hidden,
                .depth = depth,
                .tokens = job->tokens.ids + computed,
            };
            if (count == HEAD_ROWS) {
                run_head(drafter, requests, count);
                count = 0;
            }
        }
    }
    if (count > 0)
        run_head(drafter, requests, count);
}

void drafter_propose(Drafter *drafter) {
    const double start = clock_seconds();
    drafter->timing = (DraftTiming){0};
    draft_with_head(drafter);
    for (int i = 0; i < drafter->job_count; i++) {
        Job *job = drafter->jobs[i];
        Proposal *predicted = &job->drafts.predicted;
        for (int j = 0; j < predicted->count; j++) {
            predicted->tokens[j] = draft_room(job)[j];
            predicted->kinds[j] = draft_kind_predicted(j);
        }
        if (!drafter->offers[i].predicts) // a trial has taken their place
            memcpy(draft_room(job), job->drafts.free.tokens, job->drafts.checked * sizeof(Token));
        job->drafts.checked = until_stop(job, job->drafts.checked);
    }
    drafter->check_start = clock_seconds();
    drafter->timing.head_seconds = drafter->check_start - start;
}

// After the check

// Writes the token that follows each of the segment's rows, and returns where its hidden state
// goes.
static float *follow(Drafter *drafter, const Segment *segment, Job *job) {
    Drafts *drafts = &job->drafts;
    const int rejected = drafts->checked - job_accepted(job);
    drafts->hidden_end = segment->position + range_size(segment->rows) - rejected;
    for (int row = segment->rows.begin; row < segment->rows.end; row++) {
        const int next = segment->position + row - segment->rows.begin + 1;
        drafter->following[row] = next < job->sequence.length + job_accepted(job)
                                      ? job->tokens.ids[next]
                                      : MAX(drafts->last_sampled, 0);
        drafter->following_embeddings[row] = prompt_images_embedding(&job->images, next);
    }
    if (!drafts->hidden)
        drafts->hidden = mem_alloc(config_of(drafter)->hidden_size, sizeof *drafts->hidden);
    return drafts->hidden;
}

void drafter_commit(Drafter *drafter, const Batch *batch, Job *const *jobs) {
    const bool has_head = drafter->options.most_predicted > 0;
    for (int i = 0; i < batch->segment_count; i++)
        drafter->outcomes[i] = (Outcome){
            job_accepted(jobs[i]), has_head ? follow(drafter, &batch->segments[i], jobs[i]) : NULL};
    Batch following = *batch;
    following.tokens = drafter->following;
    following.embeddings = drafter->following_embeddings;
    replica_commit(drafter->replica, batch, drafter->outcomes, has_head ? &following : NULL);
}

void drafter_finish(Drafter *drafter, const Batch *batch) {
    DraftTiming *timing = &drafter->timing;
    for (int i = 0; i < drafter->job_count; i++) {
        Drafts *drafts = &drafter->jobs[i]->drafts;
        Token gained[MAX_DRAFTS + 1];
        memcpy(gained, draft_room(drafter->jobs[i]), drafts->right * sizeof *gained);
        gained[drafts->right] = drafts->last_sampled;
        Acceptance *overall = &drafter->policy.acceptance;
        acceptance_count(&drafts->acceptance, overall, &drafts->free, gained, drafts->right + 1);
        acceptance_count(&drafts->acceptance, overall, &drafts->predicted, gained,
                         drafts->right + 1);

        timing->drafts += drafts->checked;
        drafter->stats.drafts += drafter->offers[i].depth > 0;
        for (int position = 0; position < drafts->right; position++)
            drafter->stats.accepted[position]++;
    }
    drafter->stats.tokens += timing->drafts;
    const bool only_decodes = batch->row_count == drafter->job_count + timing->drafts;
    timing->sequences = only_decodes ? drafter->job_count : 0;
    timing->check_seconds = clock_seconds() - drafter->check_start;
    draft_policy_time(&drafter->policy, *timing);
}
