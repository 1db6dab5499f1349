// The routes of llama.cpp's server.
#pragma once

#include "server/api/call.h"

Status route_llama_completion(Call *call);
Status route_llama_infill(Call *call);
Status route_llama_tokenize(Call *call);
Status route_llama_apply_template(Call *call);
Status route_llama_props(Call *call);
Status route_llama_slots(Call *call);

// As a response, or as the end of a stream that has begun.
void llama_send_error(const Call *call);
