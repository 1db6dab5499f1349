#include "server/monitor/process_metrics.h"

#include <dirent.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "server/monitor/prometheus.h"

// Fields of /proc/self/stat, numbered as in proc(5).
enum {
    STAT_STATE = 3,
    STAT_USER_TICKS = 14,
    STAT_SYSTEM_TICKS = 15,
    STAT_THREADS = 20,
    STAT_START_TICKS = 22,
    STAT_VIRTUAL_BYTES = 23,
    STAT_RESIDENT_PAGES = 24,
    STAT_FIELDS,
};

static bool read_stat(double fields[STAT_FIELDS]) {
    char line[1024] = "";
    FILE *file = fopen("/proc/self/stat", "re");
    if (!file)
        return false;
    line[fread(line, 1, sizeof line - 1, file)] = '\0';
    fclose(file);
    char *at = strrchr(line, ')'); // ends the program's name, which may hold anything
    if (!at)
        return false;
    at += strlen(") S");
    for (int i = STAT_STATE + 1; i < STAT_FIELDS; i++)
        fields[i] = strtod(at, &at);
    return true;
}

static double count_descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return NAN;
    int count = -1; // for the folder's own
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

// Unix time, in whole seconds, as /proc/stat has it.
static double boot_time(void) {
    struct timespec now, uptime;
    clock_gettime(CLOCK_REALTIME, &now);
    clock_gettime(CLOCK_BOOTTIME, &uptime);
    return (double)(now.tv_sec - uptime.tv_sec - (now.tv_nsec < uptime.tv_nsec));
}

void process_metrics_write(Buffer *out) {
    double stat[STAT_FIELDS];
    struct rlimit files;
    if (!read_stat(stat) || getrlimit(RLIMIT_NOFILE, &files) != 0)
        return;
    const MetricsPage page = {out, "", "process_"};
    const double ticks = (double)sysconf(_SC_CLK_TCK);
    prometheus_counter(page, "cpu_seconds_total", "User and system time.",
                       (stat[STAT_USER_TICKS] + stat[STAT_SYSTEM_TICKS]) / ticks);
    prometheus_gauge(page, "resident_memory_bytes", "Memory in RAM.",
                     stat[STAT_RESIDENT_PAGES] * (double)sysconf(_SC_PAGESIZE));
    prometheus_gauge(page, "virtual_memory_bytes", "Address space in use.",
                     stat[STAT_VIRTUAL_BYTES]);
    prometheus_gauge(page, "start_time_seconds", "In Unix time.",
                     boot_time() + stat[STAT_START_TICKS] / ticks);
    prometheus_gauge(page, "threads", "Threads.", stat[STAT_THREADS]);
    prometheus_gauge(page, "open_fds", "Open file descriptors.", count_descriptors());
    prometheus_gauge(page, "max_fds", "The most that may be.", (double)files.rlim_cur);
}
