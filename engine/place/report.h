// What `tessera plan` prints.
#pragma once

#include "engine/place/placement.h"

// Describes the placement that the settings choose, and compares it with every strategy.
Status placement_report(const PlacementInput *input, bool as_json, Buffer *out, Error *error);
