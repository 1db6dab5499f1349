#include "bench/load/peak_memory.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/str.h"

void forget_peak_memory(void) {
    FILE *file = fopen("/proc/self/clear_refs", "we");
    if (file) {
        fputs("5", file);
        fclose(file);
    }
}

double peak_memory(pid_t pid) {
    char line[256];
    snprintf(line, sizeof line, "/proc/%d/status", (int)pid);
    FILE *file = fopen(line, "re");
    if (!file)
        return NAN;
    double bytes = NAN;
    while (fgets(line, sizeof line, file))
        if (starts_with(line, "VmHWM:"))
            bytes = 1024 * strtod(line + strlen("VmHWM:"), NULL);
    fclose(file);
    return bytes;
}
