// The routes that are of no one dialect. Any route that fails leaves the response to the router.
#pragma once

#include "server/api/call.h"

// The served name that a client means. Claude Code asks for Anthropic's models by name for its side
// tasks, whatever it is told to use.
Status find_model_name(Call *call, Str name, bool takes_claude, const char **served);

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
