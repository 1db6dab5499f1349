// tessera doctor
#include <string.h>

#include "engine/base/json_write.h"
#include "engine/place/settings.h"
#include "server/cli/commands.h"
#include "server/cli/findings.h"
#include "server/cli/help.h"

enum {
    SUBJECT_WIDTH = 16,
    ADVICE_WIDTH = 96,
};

static const Flag flags[] = {
    FLAG("--numa-nodes", "LIST", FLAG_TEXT, engine.numa_nodes,
         "examine only these nodes, such as 0-2,5 or socket:1"),
};

const FlagGroup doctor_flags = {"Examination", flags, COUNT_OF(flags)};

static void write_text(Buffer *out, const Machine *machine, const Finding *findings) {
    if (*machine->host.cpu_name)
        buffer_printf(out, "%s\n\n", machine->host.cpu_name);
    buffer_append(out, STR("node  socket  cores  free GiB  measured GB/s\n"));
    for (int i = 0; i < machine->topology->node_count; i++) {
        const Node *node = &machine->topology->nodes[i];
        buffer_printf(out, "%4d  %6d  %5d  %8.1f  %13.1f\n", node->id, node->socket,
                      node->core_count, gibibytes(node->memory),
                      1e-9 * machine->node_bandwidths[i]);
    }

    bool is_well = true;
    buffer_append_byte(out, '\n');
    for (const Finding *finding = findings; finding < findings + FINDING_COUNT; finding++) {
        buffer_printf(out, "%-*s%s\n", SUBJECT_WIDTH, finding->subject, finding->state.data);
        is_well &= finding->advice.size == 0;
    }
    buffer_append(out, is_well ? STR("\nThere is nothing to change.") : STR("\nWhat to change:"));
    for (const Finding *finding = findings; finding < findings + FINDING_COUNT; finding++) {
        if (finding->advice.size > 0) {
            buffer_printf(out, "\n- %s:", finding->subject);
            help_wrap(out, finding->advice.data, strlen(finding->subject) + 3, 1, ADVICE_WIDTH);
        }
    }
    buffer_append_byte(out, '\n');
}

static void write_json(Buffer *text, const Machine *machine, const Finding *findings) {
    AUTO(json_writer_free) JsonWriter out = {.is_spaced = true};
    json_begin_object(&out, NULL);
    json_put_text(&out, "cpu", machine->host.cpu_name);
    json_put_text(&out, "kernels", machine->kernels.tier->name);
    json_put_count(&out, "bytes_per_second", (uint64_t)machine->bandwidth);
    json_begin_array(&out, "nodes");
    for (int i = 0; i < machine->topology->node_count; i++) {
        const Node *node = &machine->topology->nodes[i];
        json_begin_object(&out, NULL);
        json_put_integer(&out, "id", node->id);
        json_put_integer(&out, "socket", node->socket);
        json_put_integer(&out, "cores", node->core_count);
        json_put_count(&out, "free_bytes", node->memory);
        json_put_count(&out, "bytes_per_second", (uint64_t)machine->node_bandwidths[i]);
        json_end(&out);
    }
    json_end(&out);
    json_begin_object(&out, "findings");
    for (const Finding *finding = findings; finding < findings + FINDING_COUNT; finding++) {
        json_begin_object(&out, finding->subject);
        json_put_text(&out, "state", finding->state.data);
        json_put_text(&out, "advice", finding->advice.data);
        json_end(&out);
    }
    buffer_printf(text, "%s\n", json_finish(&out).data);
}

// It takes about a second for each node.
static Status examine(const Topology *topology, bool as_json, Buffer *out, Error *error) {
    Machine machine = {tier_choose(NULL), probe_settings(), .topology = topology};
    Bandwidth bandwidth = {0};
    for (int i = 0; i < topology->node_count; i++) {
        if (topology->nodes[i].core_count > 0) {
            TRY(probe_bandwidth(topology, i, &bandwidth, error));
            machine.node_bandwidths[i] = bandwidth.best;
        }
    }
    if (topology->node_count > 1)
        TRY(probe_bandwidth(topology, ANY_NODE, &bandwidth, error));
    machine.bandwidth = bandwidth.best;

    Finding findings[FINDING_COUNT];
    findings_make(&machine, findings);
    (as_json ? write_json : write_text)(out, &machine, findings);
    findings_free(findings);
    return STATUS_OK;
}

Status report_doctor(const Options *options, Buffer *out, Error *error) {
    if (options->engine.model)
        return FAIL(error, STATUS_INVALID,
                    "doctor takes no model; `tessera plan MODEL` shows whether one fits");
    PlacementSettings settings;
    Status status = placement_settings_read(&options->engine, &settings, error);
    if (status == STATUS_OK)
        status = examine(&settings.topology, options->json, out, error);
    topology_free(&settings.topology);
    return status;
}
