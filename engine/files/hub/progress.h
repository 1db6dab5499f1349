// How far a download is: a live line if standard error is a terminal, and else a log line now and
// then.
#pragma once

#include <stdint.h>

typedef struct {
    const char *label;
    uint64_t total_bytes, received_bytes;
    double started, shown; // on clock_seconds()
} HubProgress;

HubProgress hub_progress_start(const char *label, uint64_t total_bytes);

// `received` more bytes have come, and `remaining` are still to come.
void hub_progress_update(HubProgress *progress, uint64_t received, uint64_t remaining);

void hub_progress_finish(const HubProgress *progress);
