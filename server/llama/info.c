// GET /props and /slots
#include "server/llama/llama.h"
#include "server/llama/request.h"

static void put_params(JsonWriter *out, const Sampling *sampling, int n_predict) {
    json_begin_object(out, "params");
    json_put_integer(out, "n_predict", n_predict);
    json_put_integer(out, "max_tokens", n_predict);
    llama_put_sampling(out, sampling);
    json_end(out);
}

Status route_llama_props(Call *call) {
    static const char *const keys[] = {"chat_template", "bos_token", "eos_token", NULL};
    const EngineInfo *info = engine_info(call->engine);
    AUTO(json_free) Json *tokenizer = NULL;
    Error error;
    TRY(call_relay(call, NULL, json_parse(engine_tokenizer_info(call->engine), &tokenizer, &error),
                   &error));
    JsonWriter out = json_object_writer();
    json_begin_object(&out, "default_generation_settings");
    json_put_integer(&out, "n_ctx", info->max_model_len);
    put_params(&out, &info->sampling, -1);
    json_end(&out);
    json_put_integer(&out, "total_slots", info->max_num_seqs);
    json_put_text(&out, "model_alias", call_model_name(call));
    json_put_text(&out, "model_path", call->service->model.source);
    for (const char *const *key = keys; *key; key++)
        json_put_string(&out, *key, json_get_string(tokenizer, *key));
    json_begin_object(&out, "modalities");
    json_put_bool(&out, "vision", info->takes_images);
    json_put_bool(&out, "audio", false);
    json_end(&out);
    json_put_bool(&out, "endpoint_slots", true);
    json_put_bool(&out, "endpoint_props", false);
    json_put_bool(&out, "endpoint_metrics", true);
    json_put_text(&out, "build_info", "tessera-" TESSERA_VERSION);
    json_put_bool(&out, "is_sleeping", false);
    return call_respond(call, &out);
}

static void put_task(JsonWriter *out, const RunningRequest *request) {
    const PromptProgress *progress = &request->progress;
    json_put_count(out, "id_task", request->id);
    json_put_integer(out, "n_prompt_tokens", progress->total);
    json_put_integer(out, "n_prompt_tokens_processed", progress->processed - progress->cached);
    json_put_integer(out, "n_prompt_tokens_cache", progress->cached);
    put_params(out, &request->sampling, request->max_tokens);
    json_begin_array(out, "next_token");
    json_begin_object(out, NULL);
    json_put_bool(out, "has_next_token", true);
    json_put_integer(out, "n_remain", request->max_tokens - request->generated);
    json_put_integer(out, "n_decoded", request->generated);
    json_end(out);
    json_end(out);
}

Status route_llama_slots(Call *call) {
    const EngineInfo *info = engine_info(call->engine);
    RunningRequest *running = arena_alloc(&call->arena, info->max_num_seqs, sizeof *running);
    const int count = engine_list_running(call->engine, running);
    char wish[16];
    if (count == info->max_num_seqs &&
        http_query(call->http, "fail_on_no_slot", wish, sizeof wish) &&
        str_truth(str_from(wish)) != 0)
        return CALL_FAIL(call, 503, NULL, "no slot available; try again later");
    JsonWriter out = {0};
    json_begin_array(&out, NULL);
    for (int i = 0; i < info->max_num_seqs; i++) {
        json_begin_object(&out, NULL);
        json_put_integer(&out, "id", i);
        json_put_integer(&out, "n_ctx", info->max_model_len);
        json_put_bool(&out, "speculative", info->most_drafts > 0);
        json_put_bool(&out, "is_processing", i < count);
        if (i < count)
            put_task(&out, &running[i]);
        json_end(&out);
    }
    return call_respond(call, &out);
}
