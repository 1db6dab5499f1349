// Divides work among threads. Each thread makes the same list of tasks, and starts with an equal
// stretch of their total cost. A long stretch is cut into chunks, and a thread that has finished
// its own steals from the ends of its team's. The cuts depend only on the list, so no result
// depends on who runs a chunk.
#pragma once

#include <assert.h>

#include "numa/pool.h"

enum {
    MAX_CHUNKS = 32 // of a stretch
};

// Costs are in bytes: the time that a core takes to read so many from memory.
typedef struct {
    int id;     // the caller's
    Range rows; // likewise
    int units;
    int granule;       // it is cut at multiples of so many units, if that is above 1
    int64_t unit_cost; // above 0
    // What each thread pays to fetch the task's input. With 0, that is the last task's input.
    int64_t setup;

    int64_t begin; // of its first unit in the total; this and the next are set by tasks_add
    int input;     // the task whose setup it needs
} Task;

typedef struct {
    Task *items; // the caller's, with room for all
    int count;
    int most_chunks; // up to MAX_CHUNKS; 0 if nothing is to be stolen
    int64_t cost, granules;
} TaskList;

static inline void tasks_add(TaskList *list, Task task) {
    assert(task.unit_cost > 0);
    if (task.units <= 0)
        return;
    task.granule = MAX(task.granule, 1);
    task.begin = list->cost + task.setup;
    task.input =
        task.setup > 0 || list->count == 0 ? list->count : list->items[list->count - 1].input;
    list->items[list->count++] = task;
    list->cost = task.begin + task.units * task.unit_cost;
    list->granules += CEIL_DIV(task.units, task.granule);
}

// Makes the tasks from `first` on, the list's last, cost so much in all. If that is a whole number
// of stretches, as all before them are, no thread starts with both these and others.
void tasks_fit(TaskList *list, int first, int64_t cost);

// One thread's way through a list.
typedef struct {
    const Task *task; // what deal_next gave
    Range units;
    int owner, chunk; // the rank whose stretch they lie in, and which of its chunks

    const Worker *worker;
    const TaskList *list;
    int first_stretch, stretches; // the team's first, among all
    int cells;                    // into which each is cut; 0 if nothing is stolen
    int own_cells;                // that this thread has taken of its own
    int victim;                   // how many it has given up on, itself included
    int next_task;
    int64_t begin, end; // the chunk's costs
} Deal;

// Every thread of the team, or of the group, must take its deal to the end:
//
//     for (Deal deal = deal_in_team(worker, &list); deal_next(&deal);)
//         run(deal.task, deal.units);
Deal deal_in_team(const Worker *worker, const TaskList *list);
Deal deal_in_group(const Worker *worker, const TaskList *list);
bool deal_next(Deal *deal);

// The thread's whole stretch among its team, with no stealing. Others need not do the same.
Deal deal_own_stretch(const Worker *worker, const TaskList *list);
