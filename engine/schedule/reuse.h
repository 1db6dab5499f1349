// Gives sequences their pages and slots, and with them whatever the prefix cache has of their text.
#pragma once

#include "engine/schedule/scheduler.h"

// Gives the sequence pages for `length` tokens, and leaves `slots` free; or gives it none.
bool reuse_take_pages(Scheduler *scheduler, Sequence *sequence, int length, int slots);

// Starts a waiting sequence as far along as the cache allows. False if there is no room for it.
bool reuse_admit(Scheduler *scheduler, Sequence *sequence);

// Before its first step: looks for runs to graft, and counts what it has been spared.
void reuse_begin(Scheduler *scheduler, Sequence *sequence);

// Moves it past a graft that it has reached. Returns how far it may compute from there.
int reuse_skip_grafts(Scheduler *scheduler, Sequence *sequence);

// Lets go of all that the sequence holds.
void reuse_release(Scheduler *scheduler, Sequence *sequence);

// Empties the scheduler's `copying`.
void reuse_end_copying(Scheduler *scheduler);
