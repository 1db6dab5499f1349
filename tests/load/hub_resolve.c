// hub_resolve MODEL with-weights|no-weights [REVISION], for test_hub.py.
// Prints the folder or the error, and exits with the Status. Weights that came count as loaded.
#include <stdio.h>
#include <string.h>
#include <sysexits.h>

#include "engine/load/hub.h"

int main(int argc, char **argv) {
    if (argc < 3)
        return EX_USAGE;
    HubModel *model;
    Error error;
    Status status = hub_open(argv[1], argv[3], &model, &error);
    if (status == STATUS_OK && strcmp(argv[2], "with-weights") == 0 &&
        (status = hub_fetch_weights(model, &error)) == STATUS_OK)
        hub_mark_loaded(model);
    puts(status == STATUS_OK ? hub_path(model) : error.message);
    hub_close(&model);
    return (int)status;
}
