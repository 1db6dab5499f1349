#include "bench/kernels/microbench.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/base/clock.h"
#include "engine/base/memory.h"
#include "engine/base/random.h"
#include "engine/model/workspace.h"

// Far more than the last-level cache.
static const size_t bytes_a_thread = 64 << 20, least_bytes = 512 << 20;

static Range team_threads(const Microbench *bench, int team) {
    return (Range){plan_threads(&bench->plan, (Range){0, team}),
                   plan_threads(&bench->plan, (Range){0, team + 1})};
}

static void lay_out_scratch(Microbench *bench, int team) {
    Region *region = &bench->scratch[team];
    const Range own = team_threads(bench, team);
    for (ThreadState *at = bench->threads + own.begin; at < bench->threads + own.end; at++) {
        at->input = region_take(region, MAX_BENCH_ROWS, bench->widest * sizeof(float));
        at->out = region_take(region, MAX_BENCH_ROWS, bench->widest * sizeof(float));
        at->packed = region_take(region, packed_capacity(&bench->config), 1);
        at->expanded = region_take(region, expanded_bytes(bench->widest), 1);
    }
}

static void fill_input(const Worker *worker, void *context) {
    const Microbench *bench = context;
    Random random = {0};
    for (int i = 0; i < MAX_BENCH_ROWS * bench->widest; i++)
        bench->threads[worker->index].input[i] = (float)(random_unit(&random) - 0.5) / 4;
}

// A ring holds at least any one piece, even as oneDNN's blocks of FP32, and a page of KV.
static Status size_memory(Microbench *bench, size_t wanted, Error *error) {
    const size_t threads = bench->pool->thread_count,
                 free_bytes = bench->settings.topology.host_memory;
    size_t largest = 2 * kv_half_bytes(KV_BF16, MAX_HEAD_SIZE);
    bench->widest = MAX_HEAD_SIZE;
    for (MatrixKind kind = 0; kind < MATRIX_KINDS; kind++) {
        const MatrixPiece piece = piece_of(&bench->config, kind);
        const size_t panels = ROUND_UP(piece.outputs, ONEDNN_COLUMNS) / PANEL_ROWS;
        largest = MAX(largest, panels * panel_bytes(FLOAT_F32, piece.columns));
        bench->widest = MAX(bench->widest, MAX(piece.outputs, piece.columns));
    }
    if (wanted == 0)
        wanted = MIN(MAX(bytes_a_thread, least_bytes / threads), free_bytes / threads / 4);
    bench->ring_bytes = ROUND_UP(MAX(wanted, largest), CACHE_LINE);

    const size_t scratch = 2 * sizeof(float) * MAX_BENCH_ROWS * bench->widest;
    const size_t needed = threads * (PAGE_KINDS * bench->ring_bytes + scratch);
    if (needed > free_bytes)
        return FAIL(error, STATUS_NO_MEMORY,
                    "measuring needs %.1f GiB of memory, and %.1f GiB is free; lower --threads or "
                    "--weight-bytes",
                    gibibytes(needed), gibibytes(free_bytes));
    return STATUS_OK;
}

Status microbench_open(const MeasureOptions *options, Microbench **opened, Error *error) {
    Microbench *bench = *opened = mem_alloc(1, sizeof *bench);
    const EngineOptions *engine = options->engine;
    bench->spell_seconds = options->spell_seconds;
    bench->tier = tier_choose_aloud(engine->isa);
    TRY(geometry_read(engine, &bench->config, error));
    TRY(placement_settings_read(engine, &bench->settings, error));

    Plan *plan = &bench->plan;
    const Workload uncut = {.layers = 1, .heads = 1, .most_slices = 1};
    TRY(plan_create(&bench->settings.topology, &bench->settings.request, uncut, STRATEGY_SLICE,
                    plan, error));
    TRY(pool_check_threads(plan_threads(plan, (Range){0, plan->team_count}), error));
    bench->pool = pool_create(plan, (Range){0, plan->group_count});
    bench->threads = mem_alloc_aligned(bench->pool->thread_count, sizeof *bench->threads);
    TRY(size_memory(bench, options->weight_bytes, error));
    for (int team = 0; team < plan->team_count; team++) {
        lay_out_scratch(bench, team);
        TRY(region_map(&bench->scratch[team], plan_home(plan, team, false), "measuring", error));
        lay_out_scratch(bench, team);
    }
    pool_run(bench->pool, fill_input, bench);
    return STATUS_OK;
}

void microbench_close(Microbench **closed) {
    Microbench *bench = *closed;
    for (int i = 0; bench->pool && i < bench->pool->thread_count; i++)
        onednn_destroy(&bench->threads[i].onednn);
    for (int team = 0; team < MAX_TEAMS; team++) {
        region_unmap(&bench->scratch[team]);
        for (PageKind pages = 0; pages < PAGE_KINDS; pages++)
            region_unmap(&bench->rings[pages].regions[team]);
    }
    pool_leave();
    pool_destroy(&bench->pool);
    topology_free(&bench->settings.topology);
    free(bench->threads);
    free(bench);
    *closed = NULL;
}

static Status map_ring(Microbench *bench, PageKind pages, Error *error) {
    for (int team = 0; team < bench->plan.team_count; team++) {
        Region *region = &bench->rings[pages].regions[team];
        const Range own = team_threads(bench, team);
        Home home = plan_home(&bench->plan, team, false);
        home.huge_pages = pages == PAGES_HUGE;
        region_take(region, range_size(own), bench->ring_bytes);
        TRY(region_map(region, home, "the weights to measure with", error));
        for (int i = own.begin; i < own.end; i++)
            bench->threads[i].rings[pages] = region_take(region, 1, bench->ring_bytes);
    }
    return STATUS_OK;
}

typedef struct {
    Microbench *bench;
    const Load *load;
} Spell;

// Any run of BF16 weights is also valid as oneDNN's blocks, and as KV.
static void fill_ring(const Worker *worker, void *context) {
    const Spell *spell = context;
    const Load *load = spell->load;
    ThreadState *thread = &spell->bench->threads[worker->index];
    const size_t bytes = layout_panel_bytes(&load->layout, load->piece.columns);
    const size_t end = spell->bench->ring_bytes;
    AUTO_FREE void *panel = random_panel(&load->layout, load->piece.columns);
    for (size_t at = 0; at < end; at += bytes)
        memcpy(thread->rings[load->pages] + at, panel, MIN(bytes, end - at));
    thread->taken = 0;
}

static Status create_onednn(const Worker *worker, void *context, Error *error) {
    const Spell *spell = context;
    const Load *load = spell->load;
    OnednnProduct **product = &spell->bench->threads[worker->index].onednn;
    onednn_destroy(product);
    return onednn_create(&spell->bench->onednn_kernels, load->matmul->input_type,
                         panel_depth(load->piece.columns), product, error);
}

static Status prepare(Microbench *bench, const Load *load, Error *error) {
    Spell spell = {bench, load};
    WeightRing *ring = &bench->rings[load->pages];
    if (ring->columns == 0)
        TRY(map_ring(bench, load->pages, error));
    if (ring->columns != load->piece.columns || strcmp(ring->format, load->format) != 0) {
        pool_run(bench->pool, fill_ring, &spell);
        ring->format = load->format;
        ring->columns = load->piece.columns;
    }
    if (load->with_onednn && bench->onednn_depth != panel_depth(load->piece.columns)) {
        bench->onednn_depth = 0;
        bench->onednn_kernels = *load->kernels;
        TRY(pool_try(bench->pool, create_onednn, &spell, error));
        bench->onednn_depth = panel_depth(load->piece.columns);
    }
    return STATUS_OK;
}

const char *microbench_take(const Microbench *bench, ThreadState *thread, PageKind pages,
                            size_t bytes) {
    assert(bytes <= bench->ring_bytes);
    if (thread->taken + bytes > bench->ring_bytes)
        thread->taken = 0;
    thread->taken += bytes;
    return thread->rings[pages] + thread->taken - bytes;
}

static void run_spell(const Worker *worker, void *context) {
    const Spell *spell = context;
    const Load *load = spell->load;
    ThreadState *thread = &spell->bench->threads[worker->index];
    load->kernels->begin_thread();
    worker_wait(worker, SCOPE_ALL);
    const double start = clock_seconds();
    double calls = 0, seconds = 0;
    while (seconds <= spell->bench->spell_seconds) {
        load->run(spell->bench, thread, load);
        calls++;
        seconds = clock_seconds() - start;
    }
    thread->calls_a_second = calls / seconds;
}

Status microbench_time(Microbench *bench, const Load *load, double *seconds, Error *error) {
    TRY(prepare(bench, load, error));
    pool_run(bench->pool, run_spell, &(Spell){bench, load});
    double calls_a_second = 0;
    for (int i = 0; i < bench->pool->thread_count; i++)
        calls_a_second += bench->threads[i].calls_a_second;
    *seconds = bench->pool->thread_count / calls_a_second;
    return STATUS_OK;
}
