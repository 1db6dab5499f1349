// What start-up tells the user of a runtime whose weights it has loaded.
#pragma once

#include "engine/runtime/runtime.h"

void announce_runtime(const Runtime *runtime, const EngineOptions *options, double seconds);
