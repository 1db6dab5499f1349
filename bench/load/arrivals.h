// When requests are sent, as `vllm bench serve` draws the times.
#pragma once

#include "engine/base/random.h"

// Fills in `count` ascending times. The gaps before them follow a gamma distribution whose shape is
// `burstiness`: 1 makes a Poisson process, and infinity even gaps. They are scaled so that the last
// time is count / rate.
void arrivals_draw(Random *random, double rate, double burstiness, int count, double *times);
