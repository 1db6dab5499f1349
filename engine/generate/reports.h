// What a job's reader learns from the step thread. All of it needs the generator's lock.
#pragma once

#include "engine/generate/job.h"

void reports_post(Job *job, Report report);

// False if there is none.
bool reports_take(Job *job, Report *report);

// Whether its reader is so far behind that the job should stop until it has read them all.
bool reports_pile_up(const Job *job);

// Brings the job's `progress` up to date, and returns how many more tokens it has computed. What a
// preemption undoes counts once.
int reports_note_progress(Job *job);
