#include "engine/generate/drafter.h"

#include "engine/base/clock.h"
#include "engine/generate/ngram.h"

enum {
    LAST_TOKENS = 64 // added tokens, such as </think>, have the highest ids, and are always marked
};

static const ModelConfig *config_of(const Drafter *drafter) {
    return &drafter->replica->model->config;
}

void drafter_init(Drafter *drafter, Speculation options, const Replica *replica, int slots,
                  int token_count) {
    *drafter = (Drafter){
        .options = options,
        .replica = replica,
        .token_count = token_count,
        .policy = draft_policy_create(options.depth, options.is_fixed),
        .jobs = mem_alloc(slots, sizeof(Job *)),
        .records = mem_alloc(slots, sizeof *drafter->records),
        .depths = mem_alloc(slots, sizeof *drafter->depths),
        .outcomes = mem_alloc(slots, sizeof *drafter->outcomes),
        .following = mem_alloc(replica->workspaces->max_rows, sizeof *drafter->following),
        .following_embeddings = mem_alloc(replica->workspaces->max_rows, sizeof(float *)),
        .marks = mem_alloc(draft_mark_words(replica->model->config.vocab_size), sizeof(uint64_t)),
    };
}

void drafter_free(Drafter *drafter) {
    free((void *)drafter->jobs);
    free(drafter->records);
    free(drafter->depths);
    free(drafter->outcomes);
    free(drafter->following);
    free((void *)drafter->following_embeddings);
    free(drafter->marks);
}

// The head needs the hidden state of the last computed token, which the prefix cache does not keep.
static bool can_draft(const Drafter *drafter, const Job *job) {
    const Sequence *sequence = &job->sequence;
    return sequence->computed == sequence->length - 1 && sequence->length > job->prompt_count &&
           (drafter->options.method == DRAFT_NGRAM || job->drafts.hidden_end == sequence->computed);
}

void drafter_plan(Drafter *drafter, Scheduler *scheduler, const StepPlan *step, bool may_draft) {
    const Assignment *plan = step->assignments;
    int rows = drafter->replica->workspaces->max_rows;
    drafter->job_count = 0;
    for (int i = 0; i < step->count && drafter->options.method != DRAFT_NONE; i++) {
        Job *job = (Job *)plan[i].sequence;
        rows -= plan[i].tokens;
        job->drafts.depth = job->drafts.made = job->drafts.checked = job->drafts.right = 0;
        if (!may_draft || plan[i].tokens == 0 || !can_draft(drafter, job))
            continue;
        drafter->records[drafter->job_count] = job->drafts.record;
        drafter->jobs[drafter->job_count++] = job;
    }
    if (drafter->job_count == 0)
        return;

    draft_policy_choose(&drafter->policy, drafter->records, drafter->job_count, drafter->depths);
    drafter->spare_rows = MIN(rows, MAX_DRAFT_ROWS);
    // The head's drafts take time, so it makes few more than there are rows for.
    const int most = drafter->options.method == DRAFT_MTP
                         ? CEIL_DIV(drafter->spare_rows, drafter->job_count)
                         : drafter->spare_rows;
    for (int i = 0; i < drafter->job_count; i++) {
        Job *job = drafter->jobs[i];
        const int left = job->max_length - job->sequence.length - 1;
        job->drafts.depth = scheduler_make_room(scheduler, &job->sequence,
                                                MIN(drafter->depths[i], MIN(left, most)));
        token_list_reserve(&job->tokens, MAX_DRAFTS);
    }
}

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
    replica_draft(drafter->replica, &(Drafting){requests, count, drafter->marks});
    memset(drafter->marks, 0, draft_mark_words(config_of(drafter)->vocab_size) * sizeof(uint64_t));
}

static void draft_with_head(Drafter *drafter) {
    const int least = draft_policy_wants_trial(&drafter->policy);
    DraftRequest requests[HEAD_ROWS];
    int count = 0;
    for (int depth = drafter->options.depth; depth > 0; depth--) {
        for (int i = 0; i < drafter->job_count; i++) {
            Job *job = drafter->jobs[i];
            if (MAX(job->drafts.depth, least) != depth)
                continue;
            const int computed = job->sequence.computed;
            job->drafts.made = depth;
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

// Every job's first draft comes before any job's second. Nothing follows a stop token, so its row
// would be wasted.
static void deal_rows(Drafter *drafter) {
    for (int level = 0; level < drafter->options.depth; level++) {
        for (int i = 0; i < drafter->job_count && drafter->spare_rows > 0; i++) {
            Job *job = drafter->jobs[i];
            Drafts *drafts = &job->drafts;
            if (drafts->checked < level || level >= MIN(drafts->made, drafts->depth) ||
                token_list_has(&job->stop_tokens, job->tokens.ids[job->sequence.length + level]))
                continue;
            drafts->checked++;
            drafter->spare_rows--;
        }
    }
}

void drafter_propose(Drafter *drafter) {
    const Speculation *options = &drafter->options;
    drafter->start_time = clock_seconds();
    if (options->method == DRAFT_MTP)
        draft_with_head(drafter);
    for (int i = 0; i < drafter->job_count && options->method == DRAFT_NGRAM; i++) {
        Job *job = drafter->jobs[i]; // a trial costs next to nothing, so each makes one
        job->drafts.made =
            ngram_draft(job->tokens.ids, job->sequence.length, options->shortest_match,
                        options->longest_match, MAX(job->drafts.depth, 1));
    }
    deal_rows(drafter);
}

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
    const bool has_head = drafter->options.method == DRAFT_MTP;
    for (int i = 0; i < batch->segment_count; i++)
        drafter->outcomes[i] = (Outcome){
            job_accepted(jobs[i]), has_head ? follow(drafter, &batch->segments[i], jobs[i]) : NULL};
    Batch following = *batch;
    following.tokens = drafter->following;
    following.embeddings = drafter->following_embeddings;
    replica_commit(drafter->replica, batch, drafter->outcomes, has_head ? &following : NULL);
}

void drafter_finish(Drafter *drafter, const Batch *batch) {
    int checked = 0;
    for (int i = 0; i < drafter->job_count; i++) {
        Drafts *drafts = &drafter->jobs[i]->drafts;
        // One more draft than was checked can be compared with a sampled token.
        const int compared = MIN(drafts->made, drafts->checked + 1);
        for (int trial = 0; trial < MIN(compared, drafts->right + 1); trial++)
            draft_policy_count(&drafter->policy, &drafts->record, trial < drafts->right);

        checked += drafts->checked;
        drafter->stats.drafts += drafts->made > 0 && drafts->depth > 0;
        for (int position = 0; position < job_accepted(drafter->jobs[i]); position++)
            drafter->stats.accepted[position]++;
    }
    drafter->stats.tokens += checked;
    const bool only_decodes = batch->row_count == drafter->job_count + checked;
    draft_policy_time(&drafter->policy, only_decodes ? drafter->job_count : 0, checked,
                      clock_seconds() - drafter->start_time);
}
