// The way from an engine to its runtime, for the code that measures it.
#pragma once

#include "engine/generate/runtime.h"
#include "engine/measure.h"

const Runtime *runtime_of(const Engine *engine);
EngineFacts runtime_facts(const Runtime *runtime);
