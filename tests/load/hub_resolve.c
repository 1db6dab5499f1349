// hub_resolve MODEL with-weights|no-weights [REVISION], for test_hub.py.
// Prints the folder or the error, and exits with the Status.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>

#include "engine/load/hub.h"

int main(int argc, char **argv) {
    if (argc < 3)
        return EX_USAGE;
    char *folder;
    Error error;
    const Status status =
        hub_resolve(argv[1], argv[3], strcmp(argv[2], "with-weights") == 0, &folder, &error);
    puts(status == STATUS_OK ? folder : error.message);
    free(folder);
    return (int)status;
}
