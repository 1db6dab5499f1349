#include "engine/place/report.h"

#include "engine/place/offload.h"

// What is kept of each strategy's placement.
typedef struct {
    TokenCost cost;
    int replicas;
    bool fits;
    size_t most_resident; // on any team
} Summary;

// Zeroed without --offload.
typedef struct {
    size_t bytes;
    OffloadEstimate estimate;
} DeviceSummary;

// One line of the table of nodes.
typedef struct {
    const Team *team;
    const TeamLoad *load;
    const Group *group;
    int replica;
    size_t resident;
} Row;

static Row row_of(const Placement *placement, int team) {
    const Plan *plan = &placement->plan;
    int group = 0, replica = 0;
    while (team >= plan->groups[group].teams.end)
        group++;
    while (group >= plan->replicas[replica].end)
        replica++;
    const TeamLoad *load = &placement->loads[team];
    return (Row){&plan->teams[team], load, &plan->groups[group], replica,
                 load->weights + load->workspace};
}

static Summary summarise(const Placement *placement) {
    Summary summary = {placement->cost, placement->plan.replica_count, placement->fits, 0};
    for (int team = 0; team < placement->plan.team_count; team++)
        summary.most_resident = MAX(summary.most_resident, row_of(placement, team).resident);
    return summary;
}

static bool is_assumed(const Plan *plan) {
    for (int team = 0; team < plan->team_count; team++)
        if (plan->teams[team].node->bandwidth_is_assumed)
            return true;
    return false;
}

static void write_nodes(const Placement *placement, Buffer *out) {
    buffer_printf(out, "node  socket  replica  layers  slice  cores  shards  resident GiB  of GiB"
                       "  MB a token   GB/s\n");
    for (int team = 0; team < placement->plan.team_count; team++) {
        const Row row = row_of(placement, team);
        buffer_printf(out, "%4d  %6d  %7d  %3d-%-2d  %3d/%-2d %5d  %6d  %12.2f  ",
                      row.team->node->id, row.team->node->socket, row.replica,
                      row.group->layers.begin, row.group->layers.end - 1, row.group->slice + 1,
                      row.group->slices, row.team->threads, row.load->shards,
                      gibibytes(row.resident));
        if (row.team->node->memory == SIZE_MAX)
            buffer_printf(out, "%6s", "?");
        else
            buffer_printf(out, "%6.1f", gibibytes(row.team->memory));
        buffer_printf(out, "  %10.1f  %5.0f\n", row.load->read * 1e-6, row.team->bandwidth * 1e-9);
    }
}

static void write_text(const Placement *placement, CacheEstimate caches, const Summary *summaries,
                       DeviceSummary device, Buffer *out) {
    const Plan *plan = &placement->plan;
    buffer_printf(out, "Placement: %s\n", strategy_name(plan->strategy));
    if (caches.refusal)
        buffer_printf(out, "It would not start: %s\n\n", caches.refusal);
    else
        buffer_printf(out, "A replica runs %d requests at once, of up to %d tokens.\n\n",
                      caches.sequences, caches.context);
    memory_report_text(&caches.memory, out);
    buffer_append_byte(out, '\n');
    write_nodes(placement, out);
    buffer_printf(
        out, "\nA token passes %d barriers, %d of them across sockets, and %d exchanges.\n\n",
        placement->cost.barriers, placement->cost.cross_barriers, placement->cost.exchanges);

    if (device.bytes > 0)
        buffer_printf(
            out,
            "The GPU holds %.2f GiB, and a token makes %d round trips to it. One stream's "
            "ceiling is %.1f\ntokens a second with it, and %.1f without, for a GPU that "
            "reads %.0f GB/s and a trip of %.0f us.\n\n",
            gibibytes(device.bytes), placement->cost.round_trips, device.estimate.with,
            device.estimate.without, DEVICE_BANDWIDTH * 1e-9, ROUND_TRIP_SECONDS * 1e6);
    buffer_printf(out, "Projected decode speeds, in tokens a second:\n\n"
                       "strategy  one stream  a stream a replica  barriers  across  exchanges"
                       "  fullest node GiB  fits\n");
    for (Strategy s = STRATEGY_SLICE; s < STRATEGY_END; s++) {
        const Summary *summary = &summaries[s];
        buffer_printf(out, "%-8s  %10.1f  %18.1f  %8d  %6d  %9d  %16.2f  %s\n", strategy_name(s),
                      1 / summary->cost.seconds, summary->replicas / summary->cost.seconds,
                      summary->cost.barriers, summary->cost.cross_barriers, summary->cost.exchanges,
                      gibibytes(summary->most_resident), summary->fits ? "yes" : "no");
    }
    buffer_printf(
        out,
        "\nThese are projections, not measurements. They assume that each phase takes as long as\n"
        "its busiest node needs to read its bytes, that the context is short and routing uniform,\n"
        "and that a barrier takes up to %.0f us, or %.0f us across sockets. `tessera bench\n"
        "--topology` projects batches and prefill too.\n"
        "A core reads at most %.0f GB/s, and a node ",
        BARRIER_SECONDS * 1e6, CROSS_SOCKET_BARRIER_SECONDS * 1e6, CORE_BANDWIDTH * 1e-9);
    if (is_assumed(plan))
        buffer_printf(out, "%.1f GB/s a core where the topology gives no figure.\n",
                      NODE_BANDWIDTH_PER_CORE * 1e-9);
    else
        buffer_printf(out, "what the topology states.\n");
}

static void write_json_node(Row row, Buffer *out) {
    buffer_printf(
        out,
        "{\"node\": %d, \"socket\": %d, \"replica\": %d, \"first_layer\": %d, \"layers\": %d, "
        "\"slice\": %d, \"slices\": %d, \"threads\": %d, \"cpus\": [",
        row.team->node->id, row.team->node->socket, row.replica, row.group->layers.begin,
        range_size(row.group->layers), row.group->slice, row.group->slices, row.team->threads);
    for (int i = 0; i < row.team->cpu_count; i++)
        buffer_printf(out, i > 0 ? ", %d" : "%d", row.team->cpus[i]);
    buffer_printf(
        out,
        "], \"shards\": %d, \"weight_bytes\": %zu, \"resident_bytes\": %zu, \"memory_bytes\": ",
        row.load->shards, row.load->weights, row.resident);
    if (row.team->node->memory == SIZE_MAX)
        buffer_printf(out, "null");
    else
        buffer_printf(out, "%zu", row.team->memory);
    buffer_printf(out, ", \"bytes_per_token\": %.0f, \"bytes_per_second\": %.0f}", row.load->read,
                  row.team->bandwidth);
}

static void write_json_nodes(const Placement *placement, Buffer *out) {
    buffer_printf(out, ",\n\"nodes\": [");
    for (int team = 0; team < placement->plan.team_count; team++) {
        buffer_printf(out, "%s\n  ", team > 0 ? "," : "");
        write_json_node(row_of(placement, team), out);
    }
    buffer_printf(out, "\n]");
}

void placement_describe(const Placement *placement, const char *kernels, Buffer *out) {
    buffer_printf(out, "{\"placement\": \"%s\", \"kernels\": \"%s\", \"replicas\": %d",
                  strategy_name(placement->plan.strategy), kernels, placement->plan.replica_count);
    write_json_nodes(placement, out);
    buffer_append_byte(out, '}');
}

static void write_json_summary(const Summary *summary, Buffer *out) {
    buffer_printf(
        out,
        "{\"fits\": %s, \"replicas\": %d, \"barriers\": %d, \"cross_socket_barriers\": %d, "
        "\"exchanges\": %d, \"most_resident_bytes\": %zu, \"predicted_tokens_per_second\": %.3f}",
        summary->fits ? "true" : "false", summary->replicas, summary->cost.barriers,
        summary->cost.cross_barriers, summary->cost.exchanges, summary->most_resident,
        1 / summary->cost.seconds);
}

static void write_json(const Placement *placement, CacheEstimate caches, const Summary *summaries,
                       DeviceSummary device, Buffer *out) {
    const Plan *plan = &placement->plan;
    buffer_printf(out, "{\n\"placement\": \"%s\",\n\"refusal\": ", strategy_name(plan->strategy));
    if (caches.refusal)
        json_write_string(out, str_from(caches.refusal));
    else
        buffer_printf(out, "null,\n\"max_model_len\": %d,\n\"max_num_seqs\": %d", caches.context,
                      caches.sequences);
    buffer_printf(out, ",\n\"memory\": ");
    memory_report_json(&caches.memory, out);
    write_json_nodes(placement, out);
    if (device.bytes > 0)
        buffer_printf(out,
                      ",\n\"offload\": {\"device_bytes\": %zu, \"round_trips\": %d, "
                      "\"predicted_tokens_per_second\": %.3f, \"without_offload\": %.3f}",
                      device.bytes, placement->cost.round_trips, device.estimate.with,
                      device.estimate.without);
    buffer_printf(out, ",\n\"strategies\": {");
    for (Strategy s = STRATEGY_SLICE; s < STRATEGY_END; s++) {
        buffer_printf(out, "%s\n  \"%s\": ", s > STRATEGY_SLICE ? "," : "", strategy_name(s));
        write_json_summary(&summaries[s], out);
    }
    buffer_printf(
        out,
        "\n},\n\"assumptions\": {\"barrier_seconds\": %g, \"cross_socket_barrier_seconds\": %g, "
        "\"core_bytes_per_second\": %.0f, \"node_bandwidth_is_assumed\": %s}\n}\n",
        BARRIER_SECONDS, CROSS_SOCKET_BARRIER_SECONDS, CORE_BANDWIDTH,
        is_assumed(plan) ? "true" : "false");
}

Status placement_report(const PlacementInput *input, const Placement *placement,
                        CacheEstimate caches, bool as_json, Buffer *out, Error *error) {
    Summary summaries[STRATEGY_END];
    for (Strategy s = STRATEGY_SLICE; s < STRATEGY_END; s++) {
        AUTO(placement_free) Placement *other = NULL;
        TRY(placement_create(input, s, &other, error));
        summaries[s] = summarise(other);
    }
    DeviceSummary device = {.bytes = placement_device_bytes(input, placement)};
    if (device.bytes > 0) {
        TRY(placement_weigh_offload(input, placement, &device.estimate, error));
        offload_warn(device.estimate);
    }
    (as_json ? write_json : write_text)(placement, caches, summaries, device, out);
    return STATUS_OK;
}
