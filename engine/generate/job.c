#include "engine/generate/job.h"

#include <sys/random.h>

#include "engine/base/clock.h"
#include "engine/base/random.h"

enum {
    MAX_PATTERN_SIZE = 4096
};

// Written so that NaN fails.
static Status check_range(const char *name, double value, double least, double most, Error *error) {
    if (value >= least && value <= most)
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID, "%s is %.7g; it must be from %.7g to %.7g", name, value,
                least, most);
}

Status job_check_token(const char *name, Token id, const EngineInfo *info, Error *error) {
    if (id >= 0 && id < info->vocab_size)
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID,
                "%s holds the token id %d, which is out of the vocabulary; use ids from 0 to %d",
                name, id, info->vocab_size - 1);
}

static Status check_sampling(const Sampling *sampling, Error *error) {
    TRY(check_range("temperature", sampling->temperature, 0, 100, error));
    TRY(check_range("top_k", sampling->top_k, -1, INT32_MAX, error));
    if (!(sampling->top_p > 0 && sampling->top_p <= 1))
        return FAIL(error, STATUS_INVALID, "top_p is %g; it must be above 0, and at most 1",
                    sampling->top_p);
    TRY(check_range("min_p", sampling->min_p, 0, 1, error));
    TRY(check_range("presence_penalty", sampling->presence_penalty, -2, 2, error));
    TRY(check_range("frequency_penalty", sampling->frequency_penalty, -2, 2, error));
    return check_range("repetition_penalty", sampling->repetition_penalty, 1e-6F, 1e6, error);
}

static size_t reply_limit(const Request *request, const EngineInfo *info) {
    const size_t wanted = request->max_tokens == MAX_TOKENS_FILL_CONTEXT
                              ? info->max_model_len - request->prompt_count
                              : (size_t)request->max_tokens;
    return MIN(wanted, (size_t)info->max_new_tokens);
}

// Clients look for "maximum context length" to learn that they must shorten a conversation.
static Status check_lengths(const Request *request, const EngineInfo *info, Error *error) {
    if (request->prompt_count == 0)
        return FAIL(error, STATUS_INVALID, "the prompt is empty; give it at least one token");
    TRY(check_range("max_tokens", request->max_tokens, MAX_TOKENS_FILL_CONTEXT, INT32_MAX, error));
    const size_t reply = request->max_tokens == MAX_TOKENS_FILL_CONTEXT ? 1 : request->max_tokens;
    if (request->prompt_count + reply > (size_t)info->max_model_len)
        return FAIL(error, STATUS_INVALID,
                    "This model's maximum context length is %d tokens. However, you requested %zu "
                    "output tokens and your prompt contains %zu input tokens; shorten the prompt "
                    "or lower max_tokens",
                    info->max_model_len, reply, request->prompt_count);
    return check_range("min_tokens", request->min_tokens, 0, (double)reply_limit(request, info),
                       error);
}

static Status check_guards(const Request *request, const EngineInfo *info, Error *error) {
    TRY(check_range("the length of allowed_token_ids", (double)request->allowed_token_count, 0,
                    info->vocab_size, error));
    for (size_t i = 0; i < request->allowed_token_count; i++)
        TRY(check_range("one of allowed_token_ids", request->allowed_token_ids[i], 0,
                        info->token_count - 1, error));

    const RepetitionLimit *limit = &request->repetition;
    TRY(check_range("repetition_detection.max_pattern_size", limit->max_pattern_size, 0,
                    MAX_PATTERN_SIZE, error));
    TRY(check_range("repetition_detection.min_pattern_size", limit->min_pattern_size, 0,
                    limit->max_pattern_size, error));
    return check_range("repetition_detection.min_count", limit->min_count,
                       limit->max_pattern_size > 0 ? 2 : 0, INT32_MAX, error);
}

Status job_check(const Request *request, const EngineInfo *info, Error *error) {
    TRY(check_lengths(request, info, error));
    TRY(check_sampling(&request->sampling, error));
    TRY(check_guards(request, info, error));
    TRY(check_range("the number of logprobs", request->top_logprobs, 0, info->vocab_size, error));
    for (size_t i = 0; i < request->logprob_token_count; i++)
        TRY(job_check_token("logprob_token_ids", request->logprob_token_ids[i], info, error));
    for (size_t i = 0; i < request->prompt_count; i++)
        TRY(job_check_token("the prompt", request->prompt[i], info, error));
    for (size_t i = 0; i < request->stop_token_count; i++)
        TRY(job_check_token("stop_token_ids", request->stop_token_ids[i], info, error));
    for (size_t i = 0; i < request->logit_bias_count; i++) {
        TRY(job_check_token("logit_bias", request->logit_bias[i].id, info, error));
        TRY(check_range("a logit_bias", request->logit_bias[i].value, -100, 100, error));
    }
    for (size_t i = 0; i < request->stop_count; i++)
        if (request->stop[i].size == 0)
            return FAIL(error, STATUS_INVALID, "stop holds an empty string; remove it");
    if (request->stop_count > 0 && !info->has_tokenizer)
        return FAIL(error, STATUS_INVALID,
                    "stop needs a tokenizer, and this model has none; use stop_token_ids");
    return STATUS_OK;
}

static uint64_t fresh_seed(void) {
    uint64_t seed;
    if (getrandom(&seed, sizeof seed, GRND_NONBLOCK) != sizeof seed)
        seed = (uint64_t)(clock_seconds() * 1e9);
    return seed;
}

// A token that is still to be scored needs the logits after the one before it.
static int reusable_tokens(const Job *job) {
    return job->next_scored < job->prompt_count ? job->next_scored - 1 : job->max_length;
}

static void push_token(Job *job, Token id) {
    token_list_push(&job->tokens, id);
    token_list_push(&job->keys, id);
}

void job_stop_at_eos(Job *job, const GenerationConfig *generation) {
    for (int i = 0; i < generation->eos_count; i++)
        if (generation->eos[i] < job->vocab_size &&
            !token_list_has(&job->stop_tokens, generation->eos[i]))
            token_list_push(&job->stop_tokens, generation->eos[i]);
}

Job *job_create(const Request *request, const EngineInfo *info,
                const GenerationConfig *generation) {
    const int prompt_count = (int)request->prompt_count;
    Job *job = mem_alloc(1, sizeof *job);
    *job = (Job){
        .prompt_count = prompt_count,
        .min_length = prompt_count + request->min_tokens,
        .max_length = prompt_count + (int)reply_limit(request, info),
        .vocab_size = info->vocab_size,
        .sampling = request->sampling,
        // Hashed, so that the streams of neighbouring seeds do not overlap.
        .seed = request->has_seed ? random_bits(&(Random){request->seed}) : fresh_seed(),
        .bias = mem_copy(request->logit_bias, request->logit_bias_count, sizeof *job->bias),
        .bias_count = request->logit_bias_count,
        .repetition = request->repetition,
        .echoes = mem_alloc(request->repetition.max_pattern_size + 1, sizeof *job->echoes),
        .logprobs = request->logprobs,
        .top_logprobs = request->top_logprobs,
        .progress.total = prompt_count,
        .next_scored = request->prompt_logprobs ? 1 : prompt_count,
    };
    job->sequence = (Sequence){
        .tokens = &job->keys,
        .length = prompt_count,
        .prompt_count = prompt_count,
        .reusable = request->skip_reading_prefix_cache ? 0 : reusable_tokens(job),
        .salt = request->cache_salt.size > 0 ? digest_of(&request->cache_salt, 1) : (Digest){{0}},
        .may_approximate = request->may_approximate && !request->prompt_logprobs,
        .pages = mem_alloc(CEIL_DIV(job->max_length, PAGE_TOKENS), sizeof(int)),
        .priority = request->priority,
    };
    job->drafts.text = (SuffixText){.salt = job->sequence.salt,
                                    .sees_replies = !request->skip_reading_prefix_cache};
    for (int i = 0; i < prompt_count; i++)
        push_token(job, request->prompt[i]);
    for (size_t i = 0; i < request->allowed_token_count; i++)
        token_list_push(&job->allowed_tokens, request->allowed_token_ids[i]);
    for (size_t i = 0; i < request->logprob_token_count; i++)
        token_list_push(&job->logprob_tokens, request->logprob_token_ids[i]);
    for (size_t i = 0; i < request->stop_token_count; i++)
        token_list_push(&job->stop_tokens, request->stop_token_ids[i]);
    if (!request->ignore_eos)
        job_stop_at_eos(job, generation);
    pthread_cond_init(&job->reported, NULL);
    return job;
}

void job_free(Job *job) {
    pthread_cond_destroy(&job->reported);
    token_list_free(&job->tokens);
    token_list_free(&job->keys);
    prompt_images_free(&job->images);
    token_list_free(&job->stop_tokens);
    token_list_free(&job->allowed_tokens);
    for (size_t i = 0; i < job->bad_phrase_count; i++)
        token_list_free(&job->bad_phrases[i]);
    free(job->bad_phrases);
    free(job->echoes);
    free(job->drafts.hidden);
    free(job->drafts.marks);
    history_free(&job->history);
    constraint_release(&job->constraint);
    free(job->sequence.pages);
    free(job->bias);
    token_list_free(&job->logprob_tokens);
    for (size_t i = job->reports_read; i < job->report_count; i++)
        free(job->reports[i].sampled.top);
    free(job->reports);
    free(job);
}

// An approximation would bring in the state that another image has left.
Status job_add_images(Job *job, const ImageList *images, Token image_token, Error *error) {
    job->sequence.may_approximate = false;
    return prompt_images_place(&job->images, images, image_token, &job->keys, error);
}

void job_forbid(Job *job, TokenList phrase) {
    if (phrase.count == 0)
        return;
    job->bad_phrases = mem_resize(job->bad_phrases, job->bad_phrase_count + 1, sizeof phrase);
    job->bad_phrases[job->bad_phrase_count++] = phrase;
}

void job_start(Job *job) {
    job->start_time = clock_seconds();
    for (int i = 0; i < job->prompt_count && job->sampling.repetition_penalty != 1; i++)
        history_add(&job->history, job->vocab_size, job->tokens.ids[i], false);
}

bool job_needs_logits(const Job *job, int position) {
    const int next = position + 1;
    if (next < job->prompt_count)
        return next >= job->next_scored;
    return next >= job->sequence.length && next < job->max_length;
}

bool job_prepare_mask(Job *job, int row, int64_t *budget) {
    if (!job->constraint)
        return true;
    const Token *drafts = job->tokens.ids + job->sequence.length;
    ReasoningBudget ahead = job->reasoning_budget;
    size_t answered = 0; // of the drafts, the last
    for (int i = 0; i < row; i++)
        answered += reasoning_budget_advance(&ahead, drafts[i], false);
    job->masks[row] = NULL;
    if (!reasoning_budget_may_answer(&ahead))
        return true;
    uint64_t *mask = constraint_mask(job->constraint, row, drafts + row - answered, answered,
                                     &job->stop_tokens, budget);
    if (mask && ahead.reasoning.phase == REASONING_MAY_BEGIN)
        mask_add(mask, ahead.think_open);
    job->masks[row] = mask;
    return mask != NULL;
}

static SamplingMetadata sampling_metadata(const Job *job, int next) {
    // The draw depends on the seed and the position alone, and so not on what shares the batch.
    return (SamplingMetadata){
        .sampling = job->sampling,
        .history = &job->history,
        .bias = job->bias,
        .bias_count = job->bias_count,
        .allowed = job->allowed_tokens.ids,
        .allowed_count = job->allowed_tokens.count,
        .mask = job->masks[next - job->sequence.length],
        .banned = job->stop_tokens.ids,
        .banned_count = next < job->min_length ? job->stop_tokens.count : 0,
        .phrases = job->bad_phrases,
        .phrase_count = job->bad_phrase_count,
        .reply = job->tokens.ids + job->prompt_count,
        .reply_count = next - job->prompt_count,
        .draft_count = next - job->sequence.length,
        .window_count = MIN(job->sampling.penalty_window, next),
        .ends = &job->stop_tokens,
        .tokenizer = job->tokenizer,
        .keep_logits = job->logprobs,
        .draw = random_unit(&(Random){job->seed + next}),
    };
}

void job_reduce_logits(const Job *job, int position, const Sampler *sampler, float *logits,
                       int part, int parts) {
    if (position + 1 < job->prompt_count) {
        sampler_reduce(sampler, logits, NULL, part, parts);
        return;
    }
    const SamplingMetadata metadata = sampling_metadata(job, position + 1);
    sampler_reduce(sampler, logits, &metadata, part, parts);
}

SampledToken job_read_logits(const Job *job, int position, const Sampler *sampler,
                             const float *logits) {
    const int next = position + 1;
    if (next < job->prompt_count) {
        SampledToken sampled =
            sampler_score(sampler, logits, job->tokens.ids[next], job->top_logprobs, NULL);
        sampled.rank = sampler_rank(sampler, logits, job->tokens.ids[next]);
        return sampled;
    }

    const SamplingMetadata metadata = sampling_metadata(job, next);
    const Token drawn = sampler_choose(sampler, logits, &metadata);
    if (drawn < 0) // the sampler has failed
        return (SampledToken){.token = drawn};
    ReasoningBudget budget = job->reasoning_budget;
    for (int draft = job->sequence.length; draft < next; draft++)
        reasoning_budget_advance(&budget, job->tokens.ids[draft], false);
    const bool closes =
        reasoning_budget_forces_close(&budget, token_list_has(&job->stop_tokens, drawn));
    const Token token = closes ? budget.think_close : reasoning_budget_choose(&budget, drawn);
    const TokenList *listed = &job->logprob_tokens;
    const int top_count = listed->count > 0 ? (int)listed->count : job->top_logprobs;
    SampledToken sampled = job->logprobs
                               ? sampler_score(sampler, logits, token, top_count, listed->ids)
                               : (SampledToken){.token = token};
    sampled.is_forced_close = closes;
    return sampled;
}

bool job_note_sampled(Job *job, int position, const SampledToken *sampled) {
    Drafts *drafts = &job->drafts;
    const int index =
        position + 1 - job->sequence.length; // of the draft that it is sampled against
    if (index > drafts->right)
        return false;
    drafts->last_sampled = sampled->token;
    if (sampled->token < 0 && index >= 0 && job->masks[index])
        job->is_stuck = constraint_is_stuck(job->constraint, index);
    // The rows after a draft have taken it for the model's own token.
    if (index >= 0 && index < drafts->checked && sampled->token == job->tokens.ids[position + 1] &&
        !sampled->is_forced_close)
        drafts->right++;
    return true;
}

// To be called once for each token of the reply.
static bool has_begun_to_loop(Job *job) {
    const RepetitionLimit *limit = &job->repetition;
    const Token *reply = job->tokens.ids + job->prompt_count;
    const int last = job->sequence.length - job->prompt_count - 1;
    bool loops = false;
    for (int size = MAX(limit->min_pattern_size, 1); size <= MIN(limit->max_pattern_size, last);
         size++) {
        job->echoes[size] = reply[last] == reply[last - size] ? job->echoes[size] + 1 : 0;
        loops |= job->echoes[size] >= (int64_t)size * (limit->min_count - 1);
    }
    return loops && job->sequence.length >= job->min_length;
}

Report job_advance(Job *job, int position, const SampledToken *sampled) {
    if (sampled->token < 0)
        return (Report){.kind = EVENT_END, .finish = FINISH_ERROR, .is_stuck = job->is_stuck};
    if (position + 1 < job->prompt_count) {
        job->next_scored++;
        job->sequence.reusable = reusable_tokens(job);
        return (Report){.kind = EVENT_PROMPT_TOKEN, .sampled = *sampled};
    }
    push_token(job, sampled->token);
    job->sequence.length++;
    if (sampling_has_penalties(&job->sampling))
        history_add(&job->history, job->vocab_size, sampled->token, true);
    if (reasoning_budget_advance(&job->reasoning_budget, sampled->token,
                                 sampled->is_forced_close) &&
        job->constraint)
        constraint_advance(job->constraint, sampled->token);
    job->awaits_mask = job->constraint != NULL;
    Report report = {.kind = EVENT_TOKEN, .sampled = *sampled};
    if (token_list_has(&job->stop_tokens, sampled->token))
        report.finish = FINISH_STOP;
    else if (job->sequence.length == job->max_length)
        report.finish = FINISH_LENGTH;
    else if (has_begun_to_loop(job))
        report.finish = FINISH_REPETITION;
    return report;
}

bool job_has_nothing_to_do(const Job *job) {
    return job->max_length == job->prompt_count && job->next_scored == job->prompt_count;
}
