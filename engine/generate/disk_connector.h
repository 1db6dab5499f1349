// The two threads that join a replica's prefix cache to the disk tier, so that no step waits for a
// file. One fills the sequences that the scheduler has marked as loading. The other writes out each
// new snapshot.
#pragma once

#include <pthread.h>

#include "engine/cache/disk.h"
#include "engine/model/replica.h"
#include "engine/schedule/scheduler.h"

// The caller sets the first group of members, and zeroes the rest.
typedef struct {
    Disk *disk;
    const Replica *replica;
    Scheduler *scheduler;
    pthread_mutex_t *lock; // over the scheduler, and the members below
    pthread_cond_t *work;  // signalled when the scheduler may have something new to plan
    void (*on_loaded)(Scheduler *scheduler, Sequence *sequence, double seconds); // under the lock

    pthread_t threads[2];
    int thread_count;
    pthread_cond_t wake;
    double deadline; // for the last writes; 0 until it stops
    bool is_saving;
    uint64_t saves; // that have ended
} DiskConnector;

// Returns 0, or an errno. Call disk_connector_stop either way.
int disk_connector_start(DiskConnector *connector);

// Without the lock. It spends a few seconds at most on snapshots that are not yet written.
void disk_connector_stop(DiskConnector *connector);

// Under the lock, which it lets go meanwhile: waits for the snapshot that is being written, if any.
void disk_connector_await_saver(DiskConnector *connector);

// Under the lock, after the scheduler has changed.
void disk_connector_notify(DiskConnector *connector);
