// What Linux and this process's control groups, v1 or v2, let it use. `root` is the path that
// stands for "/": tests pass a folder, and everyone else "".
#pragma once

#include <stddef.h>

// Bytes that can be taken without swapping or being killed. SIZE_MAX if Linux does not say.
size_t quota_memory_bytes(const char *root);

// Bytes that can still be mapped under `ulimit -v` and `ulimit -d`. SIZE_MAX if neither is set.
size_t quota_address_bytes(const char *root);

// The machine's RAM, or the limit on memory if that is less. 0 if Linux does not say.
size_t quota_total_memory_bytes(const char *root);

// The control groups' limit on memory. SIZE_MAX if there is none.
size_t quota_memory_limit(const char *root);

// Bytes that can be taken on one NUMA node, with no regard to control groups.
size_t quota_node_bytes(const char *root, int node);

// Those of them that Linux need not reclaim first. 0 if it does not say.
size_t quota_node_free_bytes(const char *root, int node);

// The CPU quota, in whole CPUs and at least 1. INT_MAX if there is none. It is rounded down: a
// throttled thread holds up all the others at the next barrier.
int quota_cpus(const char *root);
