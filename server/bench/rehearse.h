// Fills a benchmark from rehearsals instead of runs, so that every figure in it is a projection.
#pragma once

#include "server/bench/lineup.h"

// As lineup_run, for a lineup with no rivals and no text, and loads with no rate.
Status rehearse_lineup(const Lineup *lineup, Benchmark *benchmark, Error *error);
