// Tells each job what others' work has cost it, so that the log can say why a request was slow.
// Call these under the generator's lock, with the clock_seconds() at which the work began.
#pragma once

#include "engine/generate/job.h"
#include "engine/schedule/scheduler.h"

// After a turn of a pass, and before its assignments advance.
void waits_add_turn(Scheduler *scheduler, const StepPlan *plan, double start);

// After a slice of the vision tower's work.
void waits_add_image(Scheduler *scheduler, double start);

// With the stall that the job may be in.
Waits waits_of(const Job *job);
