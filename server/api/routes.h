// The handlers that service.c routes to. One that fails leaves the error response to its caller.
#pragma once

#include "server/api/call.h"

Status route_chat_completions(Call *call);
Status route_completions(Call *call);
Status route_messages(Call *call);
Status route_responses(Call *call);

Status route_tokenize(Call *call);
Status route_detokenize(Call *call);
Status route_render(Call *call);
Status route_count_tokens(Call *call);
Status route_input_tokens(Call *call);

Status route_get_response(Call *call);
Status route_delete_response(Call *call);
Status route_input_items(Call *call);

Status route_llama_completion(Call *call);
Status route_llama_infill(Call *call);
Status route_llama_apply_template(Call *call);
Status route_llama_props(Call *call);
Status route_llama_slots(Call *call);

Status route_health(Call *call);
Status route_load(Call *call);
Status route_metrics(Call *call);
Status route_tokenizer_info(Call *call);
Status route_models(Call *call);
Status route_model(Call *call);
Status route_openapi(Call *call);
Status route_placement(Call *call);
Status route_reset_prefix_cache(Call *call);
Status route_version(Call *call);
