#include "server/cli/supervisor.h"

#include <math.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>

#include "engine/base/memory.h"
#include "engine/base/utf8.h"

enum {
    STATUS_SECONDS = 2,
    EXIT_SECONDS = 60, // after the drain, for the step in flight and for giving memory back
};

// Takes `status`. The protocol has an assignment on each line, so a name must not start another.
static void send_status(const char *assignments, char *status) {
    utf8_make_printable(status);
    sd_notifyf(false, "%sSTATUS=%s", assignments, status);
    free(status);
}

void supervisor_fetching(const char *model) {
    send_status("", mem_format("Fetching %s", model));
}

void supervisor_loading(void *context, double share) {
    (void)context;
    send_status("", mem_format("Loading the weights: %d%%", (int)(100 * share)));
}

Supervisor supervisor_ready(const char *model, const char *url) {
    uint64_t microseconds;
    const bool watched = sd_watchdog_enabled(false, &microseconds) > 0;
    const double period =
        watched ? fmin(STATUS_SECONDS, 1e-6 * (double)microseconds / 4) : STATUS_SECONDS;
    sd_notify(false, "READY=1");
    return (Supervisor){model, url, watched, .period = period};
}

void supervisor_report(Supervisor *supervisor, Engine *engine) {
    // An engine that has work and ends no step is stuck, however well /health answers.
    const EngineStats stats = engine_stats(engine), *before = &supervisor->before;
    const bool alive = stats.running + stats.waiting == stats.stalled ||
                       stats.step_tokens != before->step_tokens ||
                       stats.images.seconds != before->images.seconds;
    supervisor->before = stats;
    send_status(supervisor->is_watched && alive && !engine_failure(engine) ? "WATCHDOG=1\n" : "",
                mem_format("Serving %s at %s: %d running, %d waiting", supervisor->model,
                           supervisor->url, stats.running, stats.waiting));
}

void supervisor_stopping(double seconds) {
    sd_notifyf(false, "STOPPING=1\nEXTEND_TIMEOUT_USEC=%.0f\nSTATUS=Draining for up to %g seconds",
               1e6 * (seconds + EXIT_SECONDS), seconds);
}
