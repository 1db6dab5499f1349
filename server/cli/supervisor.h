// Keeps a service manager informed, by systemd's notify protocol. Without $NOTIFY_SOCKET nothing
// is sent.
#pragma once

#include "engine/engine.h"

// The model is being found, and downloaded if need be.
void supervisor_fetching(const char *model);

// `share` of the weights is loaded. It fits EngineOptions.on_progress.
void supervisor_loading(void *context, double share);

typedef struct {
    const char *model, *url;
    bool is_watched;
    double period; // the most seconds from one report to the next
    EngineStats before;
} Supervisor;

// Reports readiness. It borrows the strings.
Supervisor supervisor_ready(const char *model, const char *url);

// Reports the load, and feeds the watchdog.
void supervisor_report(Supervisor *supervisor, Engine *engine);

// Asks for the time that a drain of `seconds` needs.
void supervisor_stopping(double seconds);
