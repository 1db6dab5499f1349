// Fills a benchmark from rehearsals instead of runs, so that every figure in it is a projection.
#pragma once

#include "bench/suite/suite.h"

// As suite_run, for a suite with no rivals and no text, and loads with no rate.
Status rehearse_suite(const Suite *suite, Benchmark *benchmark, Error *error);
