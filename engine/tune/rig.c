#include "engine/tune/rig.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/base/clock.h"
#include "engine/base/random.h"
#include "engine/model/workspace.h"

// Far more than the last-level cache.
static const size_t bytes_a_thread = 64 << 20, least_bytes = 512 << 20;

static Range team_stations(const Rig *rig, int team) {
    return (Range){plan_threads(&rig->plan, (Range){0, team}),
                   plan_threads(&rig->plan, (Range){0, team + 1})};
}

static void lay_out_scratch(Rig *rig, int team) {
    Region *region = &rig->scratch[team];
    const Range own = team_stations(rig, team);
    for (Station *at = rig->stations + own.begin; at < rig->stations + own.end; at++) {
        at->input = region_take(region, MAX_RIG_ROWS, rig->widest * sizeof(float));
        at->out = region_take(region, MAX_RIG_ROWS, rig->widest * sizeof(float));
        at->packed = region_take(region, packed_capacity(&rig->config), 1);
        at->expanded = region_take(region, expanded_bytes(rig->widest), 1);
    }
}

static void fill_input(const Worker *worker, void *context) {
    const Rig *rig = context;
    Random random = {0};
    for (int i = 0; i < MAX_RIG_ROWS * rig->widest; i++)
        rig->stations[worker->index].input[i] = (float)(random_unit(&random) - 0.5) / 4;
}

// A stock holds at least any one piece, even as oneDNN's blocks of FP32, and a page of KV.
static Status size_memory(Rig *rig, size_t wanted, Error *error) {
    const size_t threads = rig->pool->thread_count, free_bytes = rig->settings.topology.host_memory;
    size_t largest = 2 * kv_half_bytes(KV_BF16, MAX_HEAD_SIZE);
    rig->widest = MAX_HEAD_SIZE;
    for (MatrixKind kind = 0; kind < MATRIX_KINDS; kind++) {
        const MatrixPiece piece = piece_of(&rig->config, kind);
        const size_t panels = ROUND_UP(piece.outputs, ONEDNN_COLUMNS) / PANEL_ROWS;
        largest = MAX(largest, panels * panel_bytes(FLOAT_F32, piece.columns));
        rig->widest = MAX(rig->widest, MAX(piece.outputs, piece.columns));
    }
    if (wanted == 0)
        wanted = MIN(MAX(bytes_a_thread, least_bytes / threads), free_bytes / threads / 4);
    rig->stock_bytes = ROUND_UP(MAX(wanted, largest), CACHE_LINE);

    const size_t scratch = 2 * sizeof(float) * MAX_RIG_ROWS * rig->widest;
    const size_t needed = threads * (PAGE_KINDS * rig->stock_bytes + scratch);
    if (needed > free_bytes)
        return FAIL(error, STATUS_NO_MEMORY,
                    "measuring needs %.1f GiB of memory, and %.1f GiB is free; lower --threads or "
                    "--weight-bytes",
                    gibibytes(needed), gibibytes(free_bytes));
    return STATUS_OK;
}

Status rig_open(const MeasureOptions *options, Rig **opened, Error *error) {
    Rig *rig = *opened = mem_alloc(1, sizeof *rig);
    const EngineOptions *engine = options->engine;
    rig->spell_seconds = options->spell_seconds;
    TRY(tier_from_flag(engine->isa, &rig->tier, error));
    TRY(geometry_read(engine, &rig->config, error));
    TRY(placement_settings_read(engine, &rig->settings, error));

    Plan *plan = &rig->plan;
    const Workload uncut = {.layers = 1, .heads = 1, .most_slices = 1};
    TRY(plan_create(&rig->settings.topology, &rig->settings.request, uncut, STRATEGY_SLICE, plan,
                    error));
    TRY(pool_check_threads(plan_threads(plan, (Range){0, plan->team_count}), error));
    rig->pool = pool_create(plan, (Range){0, plan->group_count});
    rig->stations = mem_alloc_aligned(rig->pool->thread_count, sizeof *rig->stations);
    TRY(size_memory(rig, options->weight_bytes, error));
    for (int team = 0; team < plan->team_count; team++) {
        lay_out_scratch(rig, team);
        TRY(region_map(&rig->scratch[team], plan_home(plan, team, false), "measuring", error));
        lay_out_scratch(rig, team);
    }
    pool_run(rig->pool, fill_input, rig);
    return STATUS_OK;
}

void rig_close(Rig **closed) {
    Rig *rig = *closed;
    for (int i = 0; rig->pool && i < rig->pool->thread_count; i++)
        onednn_destroy(&rig->stations[i].onednn);
    for (int team = 0; team < MAX_TEAMS; team++) {
        region_unmap(&rig->scratch[team]);
        for (PageKind pages = 0; pages < PAGE_KINDS; pages++)
            region_unmap(&rig->stocks[pages].regions[team]);
    }
    pool_leave();
    pool_destroy(&rig->pool);
    topology_free(&rig->settings.topology);
    free(rig->stations);
    free(rig);
    *closed = NULL;
}

static Status map_stock(Rig *rig, PageKind pages, Error *error) {
    for (int team = 0; team < rig->plan.team_count; team++) {
        Region *region = &rig->stocks[pages].regions[team];
        const Range own = team_stations(rig, team);
        Home home = plan_home(&rig->plan, team, false);
        home.huge_pages = pages == PAGES_HUGE;
        region_take(region, range_size(own), rig->stock_bytes);
        TRY(region_map(region, home, "the weights to measure with", error));
        for (int i = own.begin; i < own.end; i++)
            rig->stations[i].stocks[pages] = region_take(region, 1, rig->stock_bytes);
    }
    return STATUS_OK;
}

typedef struct {
    Rig *rig;
    const Load *load;
} Spell;

// Any run of BF16 weights is also valid as oneDNN's blocks, and as KV.
static void fill_stock(const Worker *worker, void *context) {
    const Spell *spell = context;
    const Load *load = spell->load;
    Station *station = &spell->rig->stations[worker->index];
    const size_t bytes = layout_panel_bytes(&load->layout, load->piece.columns);
    const size_t end = spell->rig->stock_bytes;
    void *panel = random_panel(&load->layout, load->piece.columns);
    for (size_t at = 0; at < end; at += bytes)
        memcpy(station->stocks[load->pages] + at, panel, MIN(bytes, end - at));
    station->taken = 0;
    free(panel);
}

static Status create_onednn(const Worker *worker, void *context, Error *error) {
    const Spell *spell = context;
    const Load *load = spell->load;
    OnednnProduct **product = &spell->rig->stations[worker->index].onednn;
    onednn_destroy(product);
    return onednn_create(&spell->rig->onednn_kernels, load->matmul->input_type,
                         panel_depth(load->piece.columns), product, error);
}

static Status prepare(Rig *rig, const Load *load, Error *error) {
    Spell spell = {rig, load};
    Stock *stock = &rig->stocks[load->pages];
    if (stock->columns == 0)
        TRY(map_stock(rig, load->pages, error));
    if (stock->columns != load->piece.columns || strcmp(stock->format, load->format) != 0) {
        pool_run(rig->pool, fill_stock, &spell);
        stock->format = load->format;
        stock->columns = load->piece.columns;
    }
    if (load->with_onednn && rig->onednn_depth != panel_depth(load->piece.columns)) {
        rig->onednn_depth = 0;
        rig->onednn_kernels = *load->kernels;
        TRY(pool_try(rig->pool, create_onednn, &spell, error));
        rig->onednn_depth = panel_depth(load->piece.columns);
    }
    return STATUS_OK;
}

const char *rig_take(const Rig *rig, Station *station, PageKind pages, size_t bytes) {
    assert(bytes <= rig->stock_bytes);
    if (station->taken + bytes > rig->stock_bytes)
        station->taken = 0;
    station->taken += bytes;
    return station->stocks[pages] + station->taken - bytes;
}

static void run_spell(const Worker *worker, void *context) {
    const Spell *spell = context;
    const Load *load = spell->load;
    Station *station = &spell->rig->stations[worker->index];
    load->kernels->begin_thread();
    worker_wait(worker, SCOPE_ALL);
    const double start = clock_seconds();
    double calls = 0, seconds = 0;
    while (seconds <= spell->rig->spell_seconds) {
        load->run(spell->rig, station, load);
        calls++;
        seconds = clock_seconds() - start;
    }
    station->calls_a_second = calls / seconds;
}

Status rig_time(Rig *rig, const Load *load, double *seconds, Error *error) {
    TRY(prepare(rig, load, error));
    pool_run(rig->pool, run_spell, &(Spell){rig, load});
    double calls_a_second = 0;
    for (int i = 0; i < rig->pool->thread_count; i++)
        calls_a_second += rig->stations[i].calls_a_second;
    *seconds = rig->pool->thread_count / calls_a_second;
    return STATUS_OK;
}
