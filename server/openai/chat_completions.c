// POST /v1/chat/completions
#include "server/openai/openai.h"
#include "server/openai/request.h"
#include "server/openai/response.h"

static void put_logprobs(JsonWriter *out, const Engine *engine, Choice *choice) {
    json_begin_object(out, "logprobs");
    json_begin_array(out, "content");
    for (size_t i = 0; i < choice->token_count; i++)
        logprobs_put(out, engine, choice->tokens[i], choice->tokens_as_ids);
    json_end(out);
    json_end(out);
}

Status route_chat_completions(Call *call) {
    ChatRequest request;
    TRY(openai_read_chat(call, &request));
    const CompletionFormat format = {
        .id_prefix = "chatcmpl",
        .object = "chat.completion",
        .chunk_object = "chat.completion.chunk",
        .put_logprobs = put_logprobs,
        .is_chat = true,
        .style.reasoning_fields =
            request.hides_reasoning ? 0 : call->service->model.reasoning_fields,
        .style.splits_reasoning = request.params.split_reasoning,
        .style.names_tool = request.params.forced_tool.size > 0,
    };
    return openai_respond(call, &request.completion, &format);
}
