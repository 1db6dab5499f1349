// OpenAI's Responses API.
#pragma once

#include "server/api/call.h"

Status route_responses(Call *call);
Status route_input_tokens(Call *call);
Status route_get_response(Call *call);
Status route_delete_response(Call *call);
Status route_input_items(Call *call);
