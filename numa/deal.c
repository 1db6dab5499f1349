#include "numa/deal.h"

#include "engine/base/clock.h"
#include "numa/simulator.h"

enum {
    LEAST_CELL = 32 << 10, // or claiming it would show
    // In a shorter stretch, a thief would lose more in looking for work than it could save.
    LEAST_STOLEN_STRETCH = 256 << 10,
};

static const double stand_back_seconds = 10e-6; // for an idle thread to find a queue

// What is left of a stretch. Its owner takes cells from the front, and thieves from the back.
typedef struct {
    uint32_t round;
    uint16_t front, back;
} Cells;

_Static_assert(sizeof(Cells) == sizeof(uint64_t), "a queue is one word");

static Cells cells_of(uint64_t word) {
    return (Cells){word >> 32, word >> 16, word};
}

static uint64_t word_of(Cells cells) {
    return (uint64_t)cells.round << 32 | (uint64_t)cells.front << 16 | cells.back;
}

static int64_t end_of(const Task *task) {
    return task->begin + task->units * task->unit_cost;
}

void tasks_fit(TaskList *list, int first, int64_t cost) {
    Task *const tasks = list->items + first, *const end = list->items + list->count;
    assert(tasks < end && cost >= 0);
    const int64_t begin = tasks->begin - tasks->setup;
    const double scale = (double)cost / (double)(list->cost - tasks->begin);
    int64_t at = begin;
    for (Task *task = tasks; task < end; task++) {
        task->unit_cost = MAX((int64_t)(scale * (double)task->unit_cost), 1);
        task->begin = at;
        at = end_of(task);
    }
    list->cost = MAX(at, begin + cost);
}

static int64_t cost_at(const Deal *deal, int rank, int cell) {
    const int cells = MAX(deal->cells, 1);
    const int64_t index = (int64_t)(deal->first_stretch + rank) * cells + cell;
    const int64_t count = (int64_t)deal->stretches * cells, total = deal->list->cost;
    return total / count * index + total % count * index / count;
}

// The first task that ends after `cost`.
static int task_at(const TaskList *list, int64_t cost) {
    int low = 0, high = list->count;
    while (low < high) {
        const int middle = (low + high) / 2;
        if (end_of(&list->items[middle]) <= cost)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void enter_chunk(Deal *deal, int rank, Range cells) {
    deal->owner = rank;
    deal->chunk = cells.begin;
    deal->begin = cost_at(deal, rank, cells.begin);
    deal->end = cost_at(deal, rank, cells.end);
    deal->next_task = task_at(deal->list, deal->begin);
}

// A stretch's first chunk is a quarter of it, which even a slow owner finishes in time. Each other
// chunk is a cell.
static Range chunk_around(const Deal *deal, int cell) {
    const int first = MAX(deal->cells / 4, 1);
    return cell < first ? (Range){0, first} : (Range){cell, cell + 1};
}

// A thief that lacks the input must finish before the owner would, at the pace that it has kept
// while the thief did a whole stretch. Costs are rough, so the fetch counts double.
static bool is_worth_stealing(const Deal *deal, int rank, Cells left) {
    const TaskList *list = deal->list;
    const int64_t begin = cost_at(deal, rank, left.front), end = cost_at(deal, rank, left.back);
    const int64_t cell = (end - begin) / (left.back - left.front);
    const int input = list->items[MIN(task_at(list, end - cell / 2), list->count - 1)].input;
    return (deal->task && deal->task->input == input) ||
           (end - begin) * deal->cells > (2 * list->items[input].setup + cell) * left.front;
}

// Whoever comes first opens a queue for the round, once its owner has emptied it of the last.
static bool take_chunk(Deal *deal, int rank) {
    const Worker *worker = deal->worker;
    const bool is_own = rank == worker->rank;
    const uint32_t round = worker->queue->round;
    _Atomic uint64_t *shared = &worker->queue[rank - worker->rank].cells;
    for (uint64_t word = atomic_load_explicit(shared, memory_order_relaxed);;) {
        Cells left = cells_of(word);
        if (left.round == round - 1 && left.front == left.back)
            left = (Cells){round, 0, deal->cells};
        if (left.round != round || left.front == left.back ||
            (!is_own && !is_worth_stealing(deal, rank, left)))
            return false;
        const Range cells = chunk_around(deal, is_own ? left.front : left.back - 1);
        if (is_own)
            left.front = cells.end;
        else
            left.back = cells.begin;
        if (atomic_compare_exchange_weak(shared, &word, word_of(left))) {
            deal->own_cells += is_own ? range_size(cells) : 0;
            enter_chunk(deal, rank, cells);
            return true;
        }
    }
}

// Its own stretch, and then its neighbours', the nearest first: they may share its input.
static bool take_any_chunk(Deal *deal) {
    const Worker *worker = deal->worker;
    const int first_victim = deal->victim, size = worker->team_size;
    if (is_simulated())
        core_synchronize();
    for (; deal->victim < size; deal->victim++) {
        const int away = deal->victim % 2 ? (deal->victim + 1) / 2 : size - deal->victim / 2;
        if (take_chunk(deal, (worker->rank + away) % size))
            break;
    }
    if (is_simulated())
        core_compute((deal->victim > 0 ? ATOMIC_SECONDS : 0) +
                     (deal->victim - first_victim + 1) * line_seconds[FROM_CORE]);
    if (first_victim == 0 && deal->victim > 0 && deal->cells >= 4)
        worker->queue->is_slow = 4 * deal->own_cells <= 3 * deal->cells;
    return deal->victim < size;
}

// Where there are threads to spare and work cannot be cut, a slow thread leaves its own to them.
static void stand_back(void) {
    if (is_simulated()) {
        core_compute(stand_back_seconds);
        return;
    }
    for (const double end = clock_seconds() + stand_back_seconds; clock_seconds() < end;)
        continue;
}

static Deal deal_begin(const Worker *worker, const TaskList *list, int first_stretch, int stretches,
                       bool steals) {
    Deal deal = {
        .worker = worker, .list = list, .first_stretch = first_stretch, .stretches = stretches};
    const int64_t stretch = list->cost / stretches;
    if (!steals || list->most_chunks == 0 || worker->team_size == 1 ||
        stretch < LEAST_STOLEN_STRETCH) {
        enter_chunk(&deal, worker->rank, (Range){0, 1});
        return deal;
    }
    deal.cells =
        (int)MIN(MIN(list->most_chunks, stretch / LEAST_CELL), CEIL_DIV(list->granules, stretches));
    deal.next_task = list->count;
    worker->queue->round++;
    if (worker->queue->is_slow && list->granules < stretches)
        stand_back();
    return deal;
}

Deal deal_in_team(const Worker *worker, const TaskList *list) {
    return deal_begin(worker, list, 0, worker->team_size, true);
}

Deal deal_in_group(const Worker *worker, const TaskList *list) {
    return deal_begin(worker, list, worker->group_rank - worker->rank, worker->group_size, true);
}

Deal deal_own_stretch(const Worker *worker, const TaskList *list) {
    return deal_begin(worker, list, 0, worker->team_size, false);
}

// The cut that is nearest to `cost`.
static int units_before(const Task *task, int64_t cost) {
    const int64_t into = MAX(cost - task->begin, 0), step = task->granule * task->unit_cost;
    if (into >= task->units * task->unit_cost)
        return task->units;
    return (int)MIN((into + step / 2) / step * task->granule, task->units);
}

bool deal_next(Deal *deal) {
    const TaskList *list = deal->list;
    do {
        while (deal->next_task < list->count && list->items[deal->next_task].begin < deal->end) {
            const Task *task = &list->items[deal->next_task++];
            deal->units = (Range){units_before(task, deal->begin), units_before(task, deal->end)};
            if (range_size(deal->units) > 0) {
                deal->task = task;
                return true;
            }
        }
    } while (deal->cells > 0 && take_any_chunk(deal));
    return false;
}
