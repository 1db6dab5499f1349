// Tells the user which formats the weights are in, and what quantizing them would save.
#pragma once

#include "engine/load/weights/sources.h"

// Logs a line for each. `model` is one of those that `sources` names.
void summary_log(const Sources *sources, const Model *model);
