// Adds up the memory that start-up has sized, by use.
#pragma once

#include "engine/generate/runtime.h"
#include "engine/place/memory_report.h"

// The runtime has its placement. Unless it `starts`, its capacity is not read.
MemoryReport sizing_report(const Runtime *runtime, bool starts);
