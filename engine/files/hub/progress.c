#include "engine/files/hub/progress.h"

#include <stdbool.h>
#include <stdio.h>

#include "engine/base/clock.h"
#include "engine/base/log.h"
#include "engine/base/sizes.h"

static const double LIVE_INTERVAL_SECONDS = 0.2, LOG_INTERVAL_SECONDS = 10;

typedef struct {
    char text[24];
} SizeText;

static SizeText amount(double bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (bytes /= 1024; bytes >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1024;
    SizeText result;
    snprintf(result.text, sizeof result.text, "%.1f %s", bytes, units[unit]);
    return result;
}

HubProgress hub_progress_start(const char *label, uint64_t total_bytes) {
    if (total_bytes > 0)
        log_info("downloading %s (%s)", label, amount((double)total_bytes).text);
    const double now = clock_seconds();
    return (HubProgress){.label = label, .total_bytes = total_bytes, .started = now, .shown = now};
}

void hub_progress_update(HubProgress *progress, uint64_t received, uint64_t remaining) {
    progress->received_bytes += received;
    const double now = clock_seconds();
    if (now - progress->shown < LIVE_INTERVAL_SECONDS || progress->received_bytes == 0)
        return;
    const bool is_live = log_can_draw();
    if (!is_live && now - progress->shown < LOG_INTERVAL_SECONDS)
        return;
    progress->shown = now;

    // A server that will not resume adds to the total.
    const double total = (double)MAX(progress->total_bytes, progress->received_bytes + remaining);
    const double rate = (double)progress->received_bytes / (now - progress->started);
    const long seconds_left = (long)MIN((double)remaining / rate, 1e6);
    char line[256];
    snprintf(line, sizeof line, "%d%% of %s, %s/s, %ld:%02ld left: %s",
             (int)(100 * (1 - (double)remaining / total)), amount(total).text, amount(rate).text,
             seconds_left / 60, seconds_left % 60, progress->label);
    if (is_live)
        log_draw("%s", line);
    else
        log_info("%s", line);
}

void hub_progress_finish(const HubProgress *progress) {
    if (progress->received_bytes > 0)
        log_info("downloaded %s in %.1f s", amount((double)progress->received_bytes).text,
                 clock_seconds() - progress->started);
}
