// Templates show no ids, so a model pairs results with calls by their order. This puts a chat's
// results in the order of the calls that they name.
#pragma once

#include "server/chat/builder.h"

// Only tools' messages move. One whose id no call has takes the first place that is free. A missing
// one that a later result could pass for gets a stand-in. One that answers an earlier turn, or
// comes second, begins with a label that names its call.
void tool_results_order(ChatBuilder *builder);
