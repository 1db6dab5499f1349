// Keeps a service manager informed, by systemd's notify protocol. Without $NOTIFY_SOCKET nothing
// is sent.
#pragma once

#include "engine/engine.h"

// The model is being found, and downloaded if need be.
void supervisor_fetching(const char *model);

// `share` of the weights is loaded. It fits EngineOptions.on_progress.
void supervisor_loading(void *context, double share);

// Reports readiness. Then reports the load and feeds the watchdog, until a deferred signal comes.
void supervisor_serve(Engine *engine, const char *model, const char *url);

// Asks for the time that a drain of `seconds` needs.
void supervisor_stopping(double seconds);
