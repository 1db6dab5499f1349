// How large a CompletionRequest may be, and the memory that its response takes.
#include "engine/base/sizes.h"
#include "server/api/completion_request.h"
#include "server/api/generation.h"
#include "server/api/logprobs.h"

enum {
    MAX_PROMPT_TOKENS = 1 << 24, // over all choices, since the engine copies each one's prompt
    MAX_SCORES = 1 << 23,        // held for one response

    // In JSON. A streamed choice is copied twice on its way out.
    ID_BYTES = 3 * 8,
    ECHO_COPIES = 8,
};

size_t completion_count_prompt_tokens(const CompletionRequest *completion) {
    size_t count = 0;
    for (size_t i = 0; i < completion->prompt_count; i++)
        count += completion->prompts[i].tokens.count;
    return count;
}

// The engine copies these for each choice too. A byte of text counts as a token.
static size_t count_listed(const Request *request) {
    size_t count = request->allowed_token_count;
    for (size_t i = 0; i < request->stop_count; i++)
        count += request->stop[i].size;
    for (size_t i = 0; i < request->bad_word_count; i++)
        count += request->bad_words[i].size;
    return count;
}

// The logprobs that one choice may hold at once. A stream sends its reply's as they come.
static size_t count_scores(const CompletionRequest *completion, size_t prompt_tokens, int context) {
    const Request *request = &completion->request;
    const size_t room = context - prompt_tokens;
    const size_t reply = request->max_tokens < 0 ? room : MIN((size_t)request->max_tokens, room);
    size_t count =
        completion->prompt_logprobs >= 0 ? prompt_tokens * (1 + completion->prompt_logprobs) : 0;
    if (request->prompt_logprobs)
        count += prompt_tokens * (1 + request->top_logprobs);
    if (request->logprobs && !completion->stream)
        count += reply * (1 + MAX((size_t)request->top_logprobs, request->logprob_token_count));
    return count;
}

static Status check_size(Call *call, const CompletionRequest *completion) {
    const int context = engine_info(call->engine)->max_model_len;
    size_t scores = 0;
    for (size_t i = 0; i < completion->prompt_count; i++) {
        const size_t tokens = completion->prompts[i].tokens.count;
        if (tokens > (size_t)context) // in the words that clients look for
            return REJECT(call, NULL,
                          "This model's maximum context length is %d tokens. However, your prompt "
                          "contains %zu input tokens; shorten the prompt",
                          context, tokens);
        scores += count_scores(completion, tokens, context) * completion->n;
    }
    if (scores > MAX_SCORES)
        return REJECT(call, "logprobs",
                      "the response could hold more than %d logprobs; lower max_tokens, n or the "
                      "number of alternatives",
                      MAX_SCORES);
    const size_t listed = count_listed(&completion->request) * completion->prompt_count;
    if ((completion_count_prompt_tokens(completion) + listed) * completion->n > MAX_PROMPT_TOKENS)
        return REJECT(call, "n",
                      "the prompts, stop, bad_words and allowed_token_ids of all n choices come to "
                      "more than %d tokens; ask for less at a time",
                      MAX_PROMPT_TOKENS);
    return STATUS_OK;
}

// Echoes and ids of prompts are written one choice at a time, so only the longest counts.
Status completion_admit(Call *call, const CompletionRequest *completion) {
    TRY(check_size(call, completion));
    Request request = completion->request;
    const size_t scores =
        request.prompt_logprobs || completion->prompt_logprobs >= 0
            ? logprobs_least_bytes(MAX(request.top_logprobs, completion->prompt_logprobs))
            : 0;
    size_t choices = 0, longest = 0;
    for (size_t i = 0; i < completion->prompt_count; i++) {
        const Prompt *prompt = &completion->prompts[i];
        request.prompt_count = prompt->tokens.count;
        choices +=
            completion->n * (generation_count_bytes(&request) + request.prompt_count * scores);
        const bool is_repeated = completion->return_token_ids || prompt->echo.size > 0;
        const size_t ids = is_repeated ? ID_BYTES * request.prompt_count : 0;
        longest = MAX(longest, ECHO_COPIES * prompt->echo.size + ids);
    }
    TRY(call_end_reading(call));
    TRY(call_claim(call, longest));
    return call_prepay(call, choices);
}
