// One request, as the step thread works on it.
#pragma once

#include <pthread.h>

#include "engine/cache/suffix_index.h"
#include "engine/generate/prompt_images.h"
#include "engine/grammar/constraint.h"
#include "engine/load/config/config.h"
#include "engine/sample/sampler.h"
#include "engine/schedule/acceptance.h"
#include "engine/schedule/scheduler.h"
#include "engine/text/reasoning_budget.h"
#include "engine/types/info.h"
#include "engine/types/request.h"
#include "engine/types/stats.h"
#include "engine/types/waits.h"

// What the step thread tells a job's reader, which then owns `sampled`.
typedef struct {
    EventKind kind;
    Finish finish;
    SampledToken sampled;
    double time;
    Reuse reuse;
    bool is_stuck;
    size_t backlog_bytes; // set when it is read
} Report;

// A job's guesses at its next tokens. Those to be checked lie in the spare room of its `tokens`.
typedef struct {
    // In the current step.
    Proposal free, predicted; // all are compared with the tokens that come, checked or not
    int checked;              // that go through the model
    int right;                // of those, in a row from the first, by the tokens sampled so far
    Token last_sampled;       // of the last row that follows only right drafts

    Acceptance acceptance;
    SuffixText text;
    float *hidden; // for the MTP head: [hidden_size], of the token before `hidden_end`
    int hidden_end;
    uint64_t *marks; // of its first `marked` tokens; see Drafting
    int marked;
} Drafts;

typedef struct {
    Sequence sequence; // first, so that the scheduler's pointer is the job's too
    TokenList tokens;  // the prompt, then the reply
    TokenList keys;    // the same, as the scheduler and the prefix cache see them
    PromptImages images;
    int prompt_count;
    int min_length, max_length; // of both together
    int vocab_size;

    Sampling sampling;
    const Tokenizer *tokenizer; // borrowed, for SAMPLER_INFILL
    uint64_t seed;
    TokenScore *bias;
    size_t bias_count;
    TokenList allowed_tokens, stop_tokens;
    TokenList *bad_phrases; // none is empty
    size_t bad_phrase_count;
    RepetitionLimit repetition;
    int *echoes; // [max_pattern_size + 1]: how many tokens in a row have equalled the one i before
    ReasoningBudget reasoning_budget;
    Constraint *constraint;                // on the answer, or NULL
    const uint64_t *masks[MAX_DRAFTS + 1]; // by the drafts before a row; NULL outside the answer
    bool awaits_mask;  // masks[0] is not yet that of its next token, so it sits steps out
    int64_t mask_cost; // the fuel of its recent masks, halved at each step
    bool is_stuck;     // a row that counts had an empty mask
    History history;   // stays empty without penalties
    Drafts drafts;

    bool logprobs;
    int top_logprobs;
    TokenList logprob_tokens; // if there are any, they take the place of the best in its reply
    int next_scored;          // the first token of the prompt whose logprob is still owed

    // Under the generator's lock.
    double submit_time, stall_time;
    Waits waits;
    Report *reports;
    size_t report_count, report_capacity, reports_read;
    pthread_cond_t reported;
    double start_time; // 0 until a step first takes it
    PromptProgress progress;
    bool in_flight; // a step works on it, or is paused
    bool finished;  // its last report is posted, and the scheduler has let it go
    bool released;  // its reader has gone
} Job;

// Checks all that the client chose.
Status job_check(const Request *request, const EngineInfo *info, Error *error);

// `name` says where the id comes from.
Status job_check_token(const char *name, Token id, const EngineInfo *info, Error *error);

// `request` has passed job_check.
Job *job_create(const Request *request, const EngineInfo *info, const GenerationConfig *generation);
void job_free(Job *job);

// Before it is submitted. `image_token` is the one that the prompt has for their embeddings.
Status job_add_images(Job *job, const ImageList *images, Token image_token, Error *error);

// Whatever the request's ignore_eos.
void job_stop_at_eos(Job *job, const GenerationConfig *generation);

// Keeps the reply from holding these tokens in a row. Takes the list.
void job_forbid(Job *job, TokenList phrase);

// Before its first step. A History takes a megabyte, which a job in the queue should not hold.
void job_start(Job *job);

// Whether the logits that follow the token at `position` are needed.
bool job_needs_logits(const Job *job, int position);

// Finds the mask for the token after `row` of its drafts, which are in place. False if `budget` has
// run out first.
bool job_prepare_mask(Job *job, int row, int64_t *budget);

// One part of what job_read_logits needs first, as in sampler_reduce. It may overwrite the logits.
void job_reduce_logits(const Job *job, int position, const Sampler *sampler, float *logits,
                       int part, int parts);

// Scores the prompt's next token, or samples one. Threads may call it at once on one job.
SampledToken job_read_logits(const Job *job, int position, const Sampler *sampler,
                             const float *logits);

// Call it on each of a step's sampled tokens, in order. False if the row follows a wrong draft, and
// is void.
bool job_note_sampled(Job *job, int position, const SampledToken *sampled);

static inline int job_accepted(const Job *job) {
    return job->drafts.right;
}

// Takes in what job_read_logits gave. The job is over if the report has a finish.
Report job_advance(Job *job, int position, const SampledToken *sampled);

// A job that asks for no tokens is over once its prompt is scored.
bool job_has_nothing_to_do(const Job *job);
