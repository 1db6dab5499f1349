#include "server/openai/request.h"

#include <limits.h>

#include "server/api/answer_form.h"

// vLLM acts on these, so to ignore them would be to give a wrong answer.
static void refuse_unsupported(Call *call, int64_t n) {
    field_refuse_true(call, "return_prompt_text");
    field_refuse_true(call, "return_token_offsets");
    if (json_get(json_get(call->body, "kv_transfer_params"), "prompt_token_ids"))
        call_reject(call, "kv_transfer_params",
                    "prompt_token_ids in kv_transfer_params is not supported; send them as "
                    "the prompt of a completion");
    if (field_integer(call, call->body, "best_of", 1, INT_MAX, n) > n)
        call_reject(call, "best_of", "best_of is not supported; leave it out");
}

static void read_reporting(Call *call, CompletionRequest *completion) {
    const Json *body = call->body;
    const ServiceOptions *server = &call->service->options;
    const Json *options = field_of_type(call, body, "stream_options", JSON_OBJECT);
    completion->include_usage =
        field_bool(call, options, "include_usage", false) || server->force_include_usage;
    completion->continuous_usage =
        (field_bool(call, options, "continuous_usage_stats", false) && completion->include_usage) ||
        server->force_include_usage;

    completion->return_progress =
        field_bool(call, body, "return_progress", false) && completion->stream;
    completion->return_token_ids = field_bool(call, body, "return_token_ids", false);
    completion->tokens_as_ids =
        field_bool(call, body, "return_tokens_as_token_ids", server->tokens_as_ids);
    completion->prompt_logprobs = completion_read_top_count(call, "prompt_logprobs", -1);
    if (completion->prompt_logprobs >= 0 && completion->stream)
        call_reject(call, "prompt_logprobs",
                    "prompt_logprobs cannot be streamed; leave out one of the two");
}

void openai_read_completion(Call *call, CompletionRequest *completion) {
    completion_read(call, "stop", completion);
    completion->n = (size_t)field_integer(call, call->body, "n", 1, MAX_N, 1);
    refuse_unsupported(call, (int64_t)completion->n);
    read_reporting(call, completion);
    completion->request.form = answer_form_read(call, NULL, NULL);
}

void openai_read_logprob_tokens(Call *call, Request *request) {
    const char *name = "logprob_token_ids";
    const Tokens listed = value_tokens(call, field_of_tokens(call, name, JSON_ARRAY), name);
    if (listed.count == 0)
        return;
    if (!request->logprobs)
        call_reject(call, name, "%s needs logprobs; set that too", name);
    request->logprob_token_ids = listed.ids;
    request->logprob_token_count = listed.count;
}
