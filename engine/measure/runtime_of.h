// The way from an engine to its runtime, for the code that measures it.
#pragma once

#include "engine/generate/runtime.h"

const Runtime *runtime_of(const Engine *engine);
