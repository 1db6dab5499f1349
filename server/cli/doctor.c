// tessera doctor
#include <string.h>

#include "engine/base/sizes.h"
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

static void write_advice(Buffer *out, const Finding *finding) {
    buffer_printf(out, "\n- %s:", finding->subject);
    help_wrap(out, finding->advice.data, strlen(finding->subject) + 3, 1, ADVICE_WIDTH);
}

static void write_text(Buffer *out, const MachineReport *machine, const Finding *findings) {
    if (*machine->cpu_name)
        buffer_printf(out, "%s\n\n", machine->cpu_name);
    buffer_append(out, STR("node  socket  cores  free GiB  measured GB/s\n"));
    for (const NodeReport *node = machine->nodes; node < machine->nodes + machine->node_count;
         node++)
        buffer_printf(out, "%4d  %6d  %5d  %8.1f  %13.1f\n", node->id, node->socket, node->cores,
                      gibibytes(node->free_bytes), 1e-9 * node->bandwidth);

    bool is_well = true;
    buffer_append_byte(out, '\n');
    for (const Finding *finding = findings; finding < findings + FINDING_COUNT; finding++) {
        buffer_printf(out, "%-*s%s\n", SUBJECT_WIDTH, finding->subject, finding->state.data);
        is_well &= finding->advice.size == 0;
    }
    buffer_append(out, is_well ? STR("\nThere is nothing to change.") : STR("\nWhat to change:"));
    for (const Finding *finding = findings; finding < findings + FINDING_COUNT; finding++)
        if (finding->advice.size > 0)
            write_advice(out, finding);
    buffer_append_byte(out, '\n');
}

static void write_json(Buffer *out, const MachineReport *machine, const Finding *findings) {
    buffer_append(out, STR("{\"cpu\": "));
    json_write_string(out, str_from(machine->cpu_name));
    buffer_printf(out, ", \"kernels\": \"%s\", \"bytes_per_second\": %.0f, \"nodes\": [",
                  machine->kernels, machine->bandwidth);
    for (int i = 0; i < machine->node_count; i++) {
        const NodeReport *node = &machine->nodes[i];
        buffer_printf(out,
                      "%s{\"id\": %d, \"socket\": %d, \"cores\": %d, \"free_bytes\": %zu, "
                      "\"bytes_per_second\": %.0f}",
                      i > 0 ? ", " : "", node->id, node->socket, node->cores, node->free_bytes,
                      node->bandwidth);
    }
    buffer_append(out, STR("], \"findings\": {"));
    for (int i = 0; i < FINDING_COUNT; i++) {
        buffer_printf(out, "%s\"%s\": {\"state\": ", i > 0 ? ", " : "", findings[i].subject);
        json_write_string(out, buffer_str(&findings[i].state));
        buffer_append(out, STR(", \"advice\": "));
        if (findings[i].advice.size > 0)
            json_write_string(out, buffer_str(&findings[i].advice));
        else
            buffer_append(out, STR("null"));
        buffer_append_byte(out, '}');
    }
    buffer_append(out, STR("}}\n"));
}

Status run_doctor(const Options *options, Error *error) {
    if (options->engine.model)
        return FAIL(error, STATUS_INVALID,
                    "doctor takes no model; `tessera plan MODEL` shows whether one fits");
    MachineReport machine;
    Status status = engine_inspect(options->engine.numa_nodes, &machine, error);
    if (status == STATUS_OK) {
        Finding findings[FINDING_COUNT];
        findings_make(&machine, findings);
        Buffer report = {0};
        (options->json ? write_json : write_text)(&report, &machine, findings);
        status = command_print(&report, error);
        findings_free(findings);
    }
    machine_report_free(&machine);
    return status;
}
