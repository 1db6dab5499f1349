// A llama-server that the benchmark starts and stops.
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "bench/load/remote.h"

typedef struct {
    const char *command; // the program and its arguments, as a shell would split them
    const char *gguf_file, *key;
    int threads, slots, slot_tokens;
    double deadline;
} PeerOptions;

// A zeroed Peer may be stopped.
typedef struct {
    pid_t pid;
    FILE *log;
    Remote remote;
} Peer;

// Whether the command can be split, and names a program.
Status peer_check(const char *command, Error *error);

// Returns once it serves, or with STATUS_BUSY at the deadline or a signal. Call peer_stop even if
// this fails.
Status peer_start(Peer *peer, const PeerOptions *options, Error *error);

// Appends to a failure the first line of its output that speaks of an error, or else the last.
void peer_quote_log(const Peer *peer, Error *error);

void peer_stop(Peer *peer);
