#include "engine/runtime/load_progress.h"

#include <stdlib.h>

#include "engine/base/clock.h"
#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/base/sizes.h"

static const char full_bar[] = "####################", empty_bar[] = "....................";

// A line needs both, so a quick load has none and a slow one has at most nine.
static const double line_seconds = 2, line_share = 0.1;

static void draw(const LoadProgress *progress, double share, const char *time_left) {
    const int filled = (int)(share * (sizeof full_bar - 1));
    log_draw("[%.*s%s] %d%% of %.2f GiB%s: %s", filled, full_bar, empty_bar + filled,
             (int)(100 * share), progress->gibibytes, time_left, progress->work);
}

LoadProgress load_progress_start(const EngineOptions *options, size_t bytes, bool quantizes) {
    const double now = clock_seconds();
    const LoadProgress progress = {options, quantizes ? "loading and quantizing" : "loading",
                                   gibibytes(bytes), .started = now, .shown = now};
    if (progress.gibibytes >= 1)
        log_info("%s %.1f GiB of weights", progress.work, progress.gibibytes);
    draw(&progress, 0, "");
    return progress;
}

void load_progress_update(void *context, double share) {
    LoadProgress *progress = context;
    const EngineOptions *options = progress->options;
    if (options->on_progress)
        options->on_progress(options->progress_context, share);

    const double now = clock_seconds();
    const long left = (long)((now - progress->started) * (1 - share) / share);
    AUTO_FREE char *time_left = mem_format(", %ld:%02ld left", left / 60, left % 60);
    if (log_can_draw()) {
        draw(progress, share, time_left);
    } else if (share < 1 && now - progress->shown >= line_seconds &&
               share - progress->share_shown >= line_share) {
        log_info("%d%% of %.2f GiB%s: %s", (int)(100 * share), progress->gibibytes, time_left,
                 progress->work);
        progress->shown = now;
        progress->share_shown = share;
    }
}
