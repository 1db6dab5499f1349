// Runs a tiny MoE, and asks Linux where each page of weights, activations, KV and state is: under
// every strategy, and then with a node that is full. It is for the machine that test_locality.py
// runs it in.
//
// With --deny, a filter makes the memory-policy calls fail, as Docker's default profile does.
#include <errno.h>
#include <inttypes.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "bench/machine/limits.h"
#include "engine/base/log.h"
#include "engine/model/transfer.h"
#include "engine/runtime/runtime.h"

enum {
    PAGES = 6, // that steps write
    NODE_BYTES = 1 << 30,
};

typedef struct {
    size_t local, total;
} PageCount;

typedef struct {
    PageCount weights, activations, kv, states;
} PageCounts;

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

// By move_pages, which the engine does not use. Untouched pages count only if `must_exist`.
static void count_pages(char *start, size_t bytes, int node, bool must_exist, PageCount *count) {
    const size_t page = sysconf(_SC_PAGESIZE), pages = CEIL_DIV(bytes, page);
    char **addresses = mem_alloc(pages, sizeof *addresses);
    int *found = mem_alloc(pages, sizeof *found);
    for (size_t i = 0; i < pages; i++)
        addresses[i] = start + i * page;
    if (syscall(SYS_move_pages, 0, pages, addresses, NULL, found, 0) != 0)
        abort();
    for (size_t i = 0; i < pages; i++) {
        count->total += found[i] >= 0 || must_exist;
        count->local += found[i] == node;
    }
    free((void *)addresses);
    free(found);
}

static PageCounts count_all_pages(const Runtime *runtime) {
    const Plan *plan = &runtime->placement->plan;
    PageCounts counts = {0};
    for (int r = 0; r < plan->replica_count; r++) {
        const Replica *replica = &runtime->placement->replicas[r];
        for (int p = 0; p < model_part_count(replica->model); p++) {
            const Cache *cache = &replica->caches[p];
            const Workspace *workspace = &replica->workspaces[p];
            for (int team = cache->teams.begin; team < cache->teams.end; team++) {
                const int node = plan->teams[team].node->id;
                const Region *own = &replica->model->regions[team];
                const Region *scratch = &workspace->team_regions[team];
                const Region *kv = &cache->homes[team].kv.region;
                const Region *states = &cache->homes[team].states.region;
                count_pages(own->base, own->size, node, false, &counts.weights);
                count_pages(scratch->base, scratch->size, node, true, &counts.activations);
                count_pages(kv->base, kv->size, node, false, &counts.kv);
                count_pages(states->base, states->size, node, false, &counts.states);

                // The group's nodes take turns at its huge pages.
                const size_t huge = 2 << 20;
                for (size_t at = (team - cache->teams.begin) * huge; at < workspace->shared.size;
                     at += range_size(cache->teams) * huge)
                    count_pages(workspace->shared.base + at, huge, node, true, &counts.activations);
            }
        }
    }
    return counts;
}

// Ends a line of JSON.
static void print_counts(const Runtime *runtime) {
    static double now = 1e9; // so far apart that no answer is kept
    const PageCounts counts = count_all_pages(runtime);
    printf("\"weights\": [%zu, %zu], \"activations\": [%zu, %zu], \"kv\": [%zu, %zu], "
           "\"states\": [%zu, %zu], \"reported\": %f}\n",
           counts.weights.local, counts.weights.total, counts.activations.local,
           counts.activations.total, counts.kv.local, counts.kv.total, counts.states.local,
           counts.states.total, locality_ratio(runtime->locality, now += 1e6));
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

static void move_to(const Node *node) {
    cpu_set_t mask;
    CPU_ZERO(&mask);
    CPU_SET(node->cpus[0], &mask);
    sched_setaffinity(0, sizeof mask, &mask);
}

// As the disk tier's thread does, from wherever it happens to run.
static void restore(const Replica *replica, int pages) {
    cpu_set_t before;
    sched_getaffinity(0, sizeof before, &before);
    move_to(replica->model->plan->teams[0].node);
    void *zeros = mem_alloc(transfer_state_bytes(replica) + transfer_token_bytes(replica), 1);
    for (int page = PAGES; page < PAGES + pages; page++)
        transfer_kv(replica, TRANSFER_IN, &page, (Range){0, 1}, zeros);
    transfer_state(replica, TRANSFER_IN, 1, zeros);
    free(zeros);
    sched_setaffinity(0, sizeof before, &before);
}

static Engine *open_engine(EngineOptions options) {
    options.model = "tests/fixtures/tiny-moe";
    options.load_format = LOAD_DUMMY; // which needs no tokenizer
    options.max_num_seqs = 2;
    options.prefix_cache_memory_bytes = 32 << 20;
    Engine *engine;
    Error error;
    if (engine_open(&options, &engine, &error) != STATUS_OK) {
        log_error("%s", error.message);
        exit(EXIT_FAILURE);
    }
    return engine;
}

static void report_strategy(Strategy strategy) {
    Engine *engine = open_engine((EngineOptions){
        .placement = strategy,
        .no_huge_pages = strategy == STRATEGY_EXPERT || strategy == STRATEGY_LAYER,
        .max_num_batched_tokens = 768,
    });
    const Runtime *runtime = engine_runtime(engine);
    const Plan *plan = &runtime->placement->plan;
    int bound = 0;
    Roll roll = {.plan = plan};
    for (int r = 0; r < plan->replica_count; r++) {
        const Replica *replica = &runtime->placement->replicas[r];
        restore(replica, 96);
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
                bound += has_policy(&replica->model->regions[team], "bind", node) &&
                         has_policy(&cache->homes[team].kv.region, "prefer", node);
            }
        }
    }
    printf("{\"case\": \"%s\", \"teams\": %d, \"bound\": %d, \"stray_threads\": %d, ",
           strategy_name(strategy), plan->team_count, bound, roll.strays);
    print_counts(runtime);
    engine_close(&engine);
}

static void report_request(const char *name, Engine *engine) {
    const Request request = {.prompt = (Token[]){1, 3},
                             .prompt_count = 2,
                             .max_tokens = 1,
                             .sampling = {.top_p = 1, .repetition_penalty = 1}};
    Stream *stream;
    Error error;
    if (engine_submit(engine, &request, &stream, &error) != STATUS_OK)
        abort();
    for (Event event = {0}; event.kind != EVENT_END;)
        engine_next_event(stream, 1000, &event);
    engine_close_stream(&stream);
    restore(engine_runtime(engine)->placement->replicas, 600); // more than Linux keeps in reserve
    printf("{\"case\": \"%s\", ", name);
    print_counts(engine_runtime(engine));
}

// The guest has no disk. Memory that is marked MADV_FREE stands in for page cache: Linux keeps it
// on the same lists, and drops it when it would drop that.
static void report_full_node(void) {
    const EngineOptions options = {
        .placement = STRATEGY_SLICE, .numa_nodes = "1,4", .max_num_batched_tokens = 8};
    Engine *first = open_engine(options), *second = open_engine(options);
    move_to(engine_runtime(first)->placement->plan.teams[1].node);
    const size_t size = NODE_BYTES, small = 8 << 20; // of which some must go to other nodes
    char *filler = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(filler, size - small, MADV_HUGEPAGE);
    madvise(filler + size - small, small, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < size; at += 4096)
        filler[at] = 1;

    report_request("full", first);
    madvise(filler, size, MADV_FREE);
    report_request("full of page cache", second);
    engine_close(&first);
    engine_close(&second);
}

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "--deny") == 0 && !deny_memory_policy()) {
        perror("seccomp");
        return EXIT_FAILURE;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (Strategy strategy = STRATEGY_SLICE; strategy < STRATEGY_END; strategy++)
        report_strategy(strategy);
    report_full_node();
    return EXIT_SUCCESS;
}
