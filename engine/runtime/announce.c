// What start-up tells the user of a runtime whose weights it has loaded.
#include "engine/base/clock.h"
#include "engine/base/log.h"
#include "engine/load/weights/summary.h"
#include "engine/runtime/internal.h"

static void announce_placement(const Runtime *runtime) {
    const Plan *plan = &runtime->placement->plan;
    const Range all = {0, plan->team_count};
    AUTO(buffer_free) Buffer line = {0};
    buffer_printf(&line, "placement: %s, replicas: %d, sockets: %d, threads by node:",
                  strategy_name(plan->strategy), plan->replica_count, plan_sockets(plan, all));
    for (const Team *team = plan->teams; team < plan->teams + plan->team_count; team++)
        buffer_printf(&line, " %d:%d", team->node->id, team->threads);
    const double ratio = locality_ratio(runtime->locality, clock_seconds());
    if (!runtime->settings.topology.is_real)
        buffer_printf(&line, "; the topology is not this machine's, so nothing is pinned");
    else if (!isnan(ratio))
        buffer_printf(&line, "; %.1f%% of pages are on their planned node", 100 * ratio);
    log_line(ratio < 0.9 ? LOG_WARNING : LOG_INFO, "%s", line.data);
}

void runtime_announce(const Runtime *runtime, const EngineOptions *options, double seconds) {
    const Capacity *capacity = &runtime->capacity;
    const Plan *plan = &runtime->placement->plan;
    log_info("loaded %.2f GiB of %sweights in %.1f s; kernels: %s%s, dtype: %s, threads: %d, "
             "context: %d tokens",
             gibibytes(placement_weight_bytes(runtime->placement)), runtime->dummy ? "random " : "",
             seconds, runtime->tier->name, runtime->input.with_onednn ? " with oneDNN" : "",
             runtime->input.precision.exact ? "float32" : "bfloat16",
             plan_threads(plan, (Range){0, plan->team_count}), capacity->max_model_len);
    if (plan->team_count > 1 || runtime->settings.topology.is_numa)
        announce_placement(runtime);
    summary_log(&runtime->placement->sources, runtime->placement->replicas->model);
    if (options->max_model_len == 0 && capacity->max_model_len < runtime->config.max_positions)
        log_warning("the KV cache has memory for %d of the model's %d positions",
                    capacity->max_model_len, runtime->config.max_positions);
}
