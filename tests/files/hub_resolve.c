// hub_resolve MODEL with-weights[+mmproj][+mtp]|no-weights [REVISION], for test_hub.py.
// Prints the folder or the error, and exits with the Status. Weights that came count as loaded.
#include <stdio.h>
#include <string.h>
#include <sysexits.h>

#include "engine/files/hub/hub.h"

int main(int argc, char **argv) {
    if (argc < 3)
        return EX_USAGE;
    HubModel *model;
    Error error;
    const HubSidecars sidecars = {strstr(argv[2], "+mmproj"), strstr(argv[2], "+mtp")};
    Status status = hub_open(argv[1], argv[3], &model, &error);
    if (status == STATUS_OK && strstr(argv[2], "with-weights") &&
        (status = hub_fetch_weights(model, sidecars, &error)) == STATUS_OK)
        hub_mark_loaded(model);
    puts(status == STATUS_OK ? hub_path(model) : error.message);
    hub_close(&model);
    return (int)status;
}
