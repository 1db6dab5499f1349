// GET /props and /slots
#include <inttypes.h>

#include "server/api/llama.h"
#include "server/api/routes.h"

static void write_params(Buffer *out, const Sampling *sampling, int n_predict) {
    buffer_printf(out, "\"params\":{\"n_predict\":%d,\"max_tokens\":%d,", n_predict, n_predict);
    llama_write_sampling(out, sampling);
    buffer_append_byte(out, '}');
}

Status route_llama_props(Call *call) {
    static const char *const keys[] = {"chat_template", "bos_token", "eos_token", NULL};
    const EngineInfo *info = engine_info(call->engine);
    const ServedModel *model = &call->service->model;
    Json *tokenizer;
    Error error;
    TRY(call_relay(call, NULL, json_parse(engine_tokenizer_info(call->engine), &tokenizer, &error),
                   &error));
    Buffer json = {0};
    buffer_printf(&json, "{\"default_generation_settings\":{\"n_ctx\":%d,", info->max_model_len);
    write_params(&json, &info->sampling, -1);
    buffer_printf(&json, "},\"total_slots\":%d,\"model_alias\":", info->max_num_seqs);
    json_write_string(&json, str_from(model->names[0]));
    buffer_append(&json, STR(",\"model_path\":"));
    json_write_string(&json, str_from(model->source));
    for (const char *const *key = keys; *key; key++) {
        buffer_printf(&json, ",\"%s\":", *key);
        json_write_string(&json, json_string(json_get(tokenizer, *key)));
    }
    buffer_printf(&json,
                  ",\"modalities\":{\"vision\":%s,\"audio\":false},\"endpoint_slots\":true,"
                  "\"endpoint_props\":false,\"endpoint_metrics\":true,"
                  "\"build_info\":\"tessera-" TESSERA_VERSION "\",\"is_sleeping\":false}",
                  info->takes_images ? "true" : "false");
    json_free(&tokenizer);
    call_respond(call, &json);
    return STATUS_OK;
}

static void write_task(Buffer *out, const RunningRequest *request) {
    const PromptProgress *progress = &request->progress;
    buffer_printf(out,
                  ",\"id_task\":%" PRIu64 ",\"n_prompt_tokens\":%d,"
                  "\"n_prompt_tokens_processed\":%d,\"n_prompt_tokens_cache\":%d,",
                  request->id, progress->total, progress->processed - progress->cached,
                  progress->cached);
    write_params(out, &request->sampling, request->max_tokens);
    buffer_printf(out,
                  ",\"next_token\":[{\"has_next_token\":true,\"n_remain\":%d,\"n_decoded\":%d}]",
                  request->max_tokens - request->generated, request->generated);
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
    Buffer json = {0};
    for (int i = 0; i < info->max_num_seqs; i++) {
        buffer_printf(&json, "%c{\"id\":%d,\"n_ctx\":%d,\"speculative\":%s,\"is_processing\":%s",
                      i == 0 ? '[' : ',', i, info->max_model_len,
                      info->most_drafts > 0 ? "true" : "false", i < count ? "true" : "false");
        if (i < count)
            write_task(&json, &running[i]);
        buffer_append_byte(&json, '}');
    }
    buffer_append_byte(&json, ']');
    call_respond(call, &json);
    return STATUS_OK;
}
