// The host names that no stranger can point at this server. DNS rebinding takes a name whose
// records the attacker writes, and so one of the public DNS.
#pragma once

#include "engine/base/str.h"

typedef struct {
    Buffer names;   // of this machine, each followed by a NUL
    Buffer domains; // likewise; every name under one is local
} LocalNames;

// `host` is the name that the server listens on, or NULL.
void local_names_init(LocalNames *local, const char *host);
void local_names_free(LocalNames *local);

// `name` has no port. An IP address is local too.
bool local_names_have(const LocalNames *local, Str name);
