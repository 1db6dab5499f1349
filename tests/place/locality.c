// Loads a tiny MoE under every strategy, runs it, and asks Linux where each page of weights, KV
// and state is. It is for a machine with several nodes: test_locality.py runs it in one.
//
// With --deny, a filter makes the memory-policy calls fail, as Docker's default profile does.
#include <errno.h>
#include <inttypes.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "engine/base/log.h"
#include "engine/generate/runtime.h"

enum {
    PAGES = 6
};

static bool deny_memory_policy(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mbind, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_set_mempolicy, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_get_mempolicy, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    };
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                 &(struct sock_fprog){COUNT_OF(rules), rules}) == 0;
}

// By move_pages, which the engine does not use. Untouched pages are not counted.
static void count_pages(char *start, size_t bytes, int node, PageCount *count) {
    const size_t page = sysconf(_SC_PAGESIZE);
    for (char *at = start - (uintptr_t)start % page; at < start + bytes; at += page) {
        int found = -1;
        syscall(SYS_move_pages, 0, 1, &at, NULL, &found, 0);
        count->total += found >= 0;
        count->local += found == node;
    }
}

// Whether Linux lists the region under a policy such as "bind:3".
static bool has_policy(const Region *region, const char *policy, int node) {
    char *wanted = mem_format("%" PRIxPTR " %s:%d ", (uintptr_t)region->base, policy, node);
    FILE *maps = fopen("/proc/self/numa_maps", "re");
    bool found = false;
    for (char line[1024]; maps && !found && fgets(line, sizeof line, maps);)
        found = str_starts_with(str_from(line), str_from(wanted));
    if (maps)
        fclose(maps);
    free(wanted);
    return found;
}

typedef struct {
    const Plan *plan;
    atomic_int strays;
} Roll;

static void check_thread(const Worker *worker, void *context) {
    Roll *roll = context;
    unsigned cpu, node;
    roll->strays +=
        getcpu(&cpu, &node) != 0 || (int)node != roll->plan->teams[worker->team].node->id;
}

static void report(Runtime *runtime) {
    const Plan *plan = &runtime->placement->plan;

    PageCount weights = {0}, caches = {0};
    int bound = 0;
    Roll roll = {.plan = plan};
    for (int r = 0; r < plan->replica_count; r++) {
        const Replica *replica = &runtime->placement->replicas[r];
        for (int page = 0; page < PAGES; page++) // one token on each: the emulator is slow
            replica_forward(replica,
                            &(Batch){(Token[]){1}, 1, &(Segment){{0, 1}, 0, &page, .slot = 0},
                                     .segment_count = 1});
        pool_run(replica->pool, check_thread, &roll);
        pool_leave();
        for (int p = 0; p < model_part_count(replica->model); p++) {
            const Cache *cache = &replica->caches[p];
            for (int team = cache->teams.begin; team < cache->teams.end; team++) {
                const int node = plan->teams[team].node->id;
                const Region *own = &replica->model->regions[team];
                bound += has_policy(own, "bind", node) &&
                         has_policy(&cache->homes[team].kv, "prefer", node);
                count_pages(own->base, own->used, node, &weights);
                count_pages(cache->homes[team].kv.base, cache->homes[team].kv.size, node, &caches);
                count_pages(cache->homes[team].states.base, cache->homes[team].states.size, node,
                            &caches);
            }
        }
    }
    printf("{\"placement\": \"%s\", \"teams\": %d, \"bound\": %d, \"stray_threads\": %d, "
           "\"weights\": [%zu, %zu], \"caches\": [%zu, %zu], \"reported\": %f}\n",
           strategy_name(plan->strategy), plan->team_count, bound, roll.strays, weights.local,
           weights.total, caches.local, caches.total, runtime->local_ratio);
}

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "--deny") == 0 && !deny_memory_policy()) {
        perror("seccomp");
        return EXIT_FAILURE;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (Strategy strategy = 0; strategy < STRATEGY_COUNT; strategy++) {
        const EngineOptions options = {.model = "tests/fixtures/tiny-moe",
                                       .placement = strategy_name(strategy),
                                       .no_huge_pages = strategy != STRATEGY_SLICE,
                                       .max_num_seqs = 1,
                                       .max_model_len = PAGES * PAGE_TOKENS,
                                       .max_num_batched_tokens = 1};
        Runtime runtime = {0};
        Error error;
        if (runtime_prepare(&runtime, &options, &error) != STATUS_OK ||
            runtime_load(&runtime, &options, &error) != STATUS_OK) {
            log_error("%s", error.message);
            runtime_close(&runtime);
            return EXIT_FAILURE;
        }
        report(&runtime);
        runtime_close(&runtime);
    }
    return EXIT_SUCCESS;
}
