#include "numa/quota.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"

static FILE *open_in(const char *folder, const char *name) {
    AUTO_FREE char *path = mem_format("%s/%s", folder, name);
    return fopen(path, "re");
}

// Word number `word` after `key`, on the first line that starts with it. NaN if that is missing or
// is no number, as "max" is not.
static double read_number(const char *folder, const char *name, const char *key, int word) {
    FILE *file = open_in(folder, name);
    if (!file)
        return NAN;
    double value = NAN;
    for (char line[256]; fgets(line, sizeof line, file);) {
        if (!starts_with(line, key))
            continue;
        char *end = line + strlen(key);
        for (int i = 0; i <= word; i++) {
            const char *start = end;
            value = strtod(start, &end);
            value = end == start ? NAN : value;
        }
        break;
    }
    fclose(file);
    return value;
}

static bool lists(const char *controllers, const char *controller) {
    AUTO_FREE char *padded = mem_format(",%s,", controllers),
                   *word = mem_format(",%s,", controller);
    return strstr(padded, word) != NULL;
}

// The least that `limit_of` gives for our group and its ancestors, or infinity. In a container the
// inner folders may not exist; the top one is then our own.
static double tightest(const char *root, const char *controller, double (*limit_of)(const char *)) {
    double least = INFINITY;
    FILE *groups = open_in(root, "proc/self/cgroup");
    if (!groups)
        return least;
    for (char line[PATH_MAX]; fgets(line, sizeof line, groups);) { // ID:CONTROLLERS:PATH
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        char *path = strsep(&rest, "\n");
        if (!path || (*controllers && !lists(controllers, controller)))
            continue;
        for (char *cut = strchr(path, '\0'); cut; cut = strrchr(path, '/')) {
            *cut = '\0';
            char *folder =
                mem_format("%s/sys/fs/cgroup/%s%s", root, *controllers ? controller : "", path);
            least = fmin(least, limit_of(folder)); // fmin passes over a NaN
            free(folder);
        }
    }
    fclose(groups);
    return least;
}

// Page cache counts as use, but is given back on demand.
static double memory_left(const char *group) {
    // Above memory.high, a group is throttled to a crawl.
    const double v2 =
        fmin(read_number(group, "memory.max", "", 0), read_number(group, "memory.high", "", 0)) -
        read_number(group, "memory.current", "", 0) +
        read_number(group, "memory.stat", "active_file ", 0) +
        read_number(group, "memory.stat", "inactive_file ", 0);
    const double v1 = read_number(group, "memory.limit_in_bytes", "", 0) -
                      read_number(group, "memory.usage_in_bytes", "", 0) +
                      read_number(group, "memory.stat", "total_active_file ", 0) +
                      read_number(group, "memory.stat", "total_inactive_file ", 0);
    return fmin(v2, v1);
}

static double memory_limit(const char *group) {
    return fmin(read_number(group, "memory.max", "", 0),
                read_number(group, "memory.limit_in_bytes", "", 0));
}

static double cpu_quota(const char *group) {
    const double v2 = read_number(group, "cpu.max", "", 0) / read_number(group, "cpu.max", "", 1);
    const double v1 = read_number(group, "cpu.cfs_quota_us", "", 0) /
                      read_number(group, "cpu.cfs_period_us", "", 0);
    return v1 > 0 ? v1 : v2; // v1 writes no limit as -1
}

static size_t to_size(double bytes) {
    return bytes < 0x1p62 ? (size_t)fmax(bytes, 0) : SIZE_MAX; // NaN too
}

size_t quota_memory_bytes(const char *root) {
    return to_size(fmin(1024 * read_number(root, "proc/meminfo", "MemAvailable:", 0),
                        tightest(root, "memory", memory_left)));
}

size_t quota_address_bytes(const char *root) {
    const char *limits = "proc/self/limits", *status = "proc/self/status";
    return to_size(fmin(read_number(root, limits, "Max address space", 0) -
                            1024 * read_number(root, status, "VmSize:", 0),
                        read_number(root, limits, "Max data size", 0) -
                            1024 * read_number(root, status, "VmData:", 0)));
}

size_t quota_memory_limit(const char *root) {
    return to_size(tightest(root, "memory", memory_limit));
}

static double node_bytes(const char *root, int node, const char *kind) {
    char name[64], key[64];
    snprintf(name, sizeof name, "sys/devices/system/node/node%d/meminfo", node);
    snprintf(key, sizeof key, "Node %d %s:", node, kind);
    return 1024 * read_number(root, name, key, 0);
}

size_t quota_node_bytes(const char *root, int node) {
    return to_size(node_bytes(root, node, "MemFree") + node_bytes(root, node, "Active(file)") +
                   node_bytes(root, node, "Inactive(file)") +
                   node_bytes(root, node, "SReclaimable"));
}

size_t quota_node_free_bytes(const char *root, int node) {
    return to_size(fmax(node_bytes(root, node, "MemFree"), 0));
}

size_t quota_total_memory_bytes(const char *root) {
    const double bytes = fmin(1024 * read_number(root, "proc/meminfo", "MemTotal:", 0),
                              tightest(root, "memory", memory_limit));
    return bytes < 0x1p62 ? (size_t)bytes : 0;
}

int quota_cpus(const char *root) {
    return (int)fmax(1, fmin(floor(tightest(root, "cpu", cpu_quota)), INT_MAX));
}
