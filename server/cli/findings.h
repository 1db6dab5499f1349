// What `tessera doctor` makes of a machine.
#pragma once

#include "engine/engine.h"

typedef struct {
    const char *subject;
    Buffer state;
    Buffer advice; // empty if all is well
} Finding;

enum {
    FINDING_COUNT = 9
};

void findings_make(const MachineReport *machine, Finding findings[FINDING_COUNT]);
void findings_free(Finding findings[FINDING_COUNT]);
