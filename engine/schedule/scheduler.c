#include "engine/schedule/scheduler.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/base/memory.h"
#include "engine/kernel/kernel.h"

static FreeList free_list_of(int count) {
    FreeList list = {mem_alloc(count, sizeof *list.items), count};
    for (int i = 0; i < count; i++)
        list.items[i] = count - 1 - i;
    return list;
}

void scheduler_init(Scheduler *scheduler, int page_count, int slot_count, int token_budget) {
    *scheduler = (Scheduler){
        .pages = free_list_of(page_count),
        .slots = free_list_of(slot_count),
        .token_budget = token_budget,
        .longest_chunk = token_budget,
    };
    TAILQ_INIT(&scheduler->running);
    TAILQ_INIT(&scheduler->waiting);
}

void scheduler_free(Scheduler *scheduler) {
    assert(scheduler->running_count == 0 && scheduler->waiting_count == 0);
    free(scheduler->pages.items);
    free(scheduler->slots.items);
}

static bool goes_before(const Sequence *a, const Sequence *b) {
    return a->priority != b->priority ? a->priority < b->priority : a->arrival < b->arrival;
}

static void insert_in_order(struct SequenceQueue *queue, Sequence *sequence) {
    Sequence *ahead = TAILQ_LAST(queue, SequenceQueue);
    while (ahead && goes_before(sequence, ahead))
        ahead = TAILQ_PREV(ahead, SequenceQueue, link);
    if (ahead)
        TAILQ_INSERT_AFTER(queue, ahead, sequence, link);
    else
        TAILQ_INSERT_HEAD(queue, sequence, link);
}

void scheduler_add(Scheduler *scheduler, Sequence *sequence) {
    sequence->arrival = scheduler->arrivals++;
    insert_in_order(&scheduler->waiting, sequence);
    scheduler->waiting_count++;
}

void scheduler_remove(Scheduler *scheduler, Sequence *sequence) {
    if (!sequence->running) {
        TAILQ_REMOVE(&scheduler->waiting, sequence, link);
        scheduler->waiting_count--;
        return;
    }
    TAILQ_REMOVE(&scheduler->running, sequence, link);
    scheduler->running_count--;
    while (sequence->page_count > 0)
        scheduler->pages.items[scheduler->pages.count++] = sequence->pages[--sequence->page_count];
    scheduler->slots.items[scheduler->slots.count++] = sequence->slot;
    sequence->running = false;
    sequence->computed = 0;
}

// Gives the sequence pages for its whole length, or none.
static bool take_pages(Scheduler *scheduler, Sequence *sequence) {
    const int needed = CEIL_DIV(sequence->length, PAGE_TOKENS);
    if (needed - sequence->page_count > scheduler->pages.count)
        return false;
    while (sequence->page_count < needed)
        sequence->pages[sequence->page_count++] = scheduler->pages.items[--scheduler->pages.count];
    return true;
}

static void preempt_last(Scheduler *scheduler) {
    Sequence *last = TAILQ_LAST(&scheduler->running, SequenceQueue);
    scheduler_remove(scheduler, last);
    insert_in_order(&scheduler->waiting, last);
    scheduler->preemptions++;
    scheduler->waiting_count++;
}

static void grow_running(Scheduler *scheduler) {
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->running, link) {
        while (!take_pages(scheduler, sequence)) {
            preempt_last(scheduler);
            if (!sequence->running)
                return;
        }
    }
}

// The first waiting sequence, now running; or NULL if it must wait on. None overtakes it.
static Sequence *admit(Scheduler *scheduler) {
    Sequence *sequence = TAILQ_FIRST(&scheduler->waiting);
    if (!sequence || scheduler->slots.count == 0 || !take_pages(scheduler, sequence))
        return NULL;
    scheduler_remove(scheduler, sequence);
    sequence->slot = scheduler->slots.items[--scheduler->slots.count];
    sequence->running = true;
    insert_in_order(&scheduler->running, sequence);
    scheduler->running_count++;
    return sequence;
}

static Assignment assign(const Scheduler *scheduler, Sequence *sequence, int *budget) {
    const int tokens =
        MIN(sequence->length - sequence->computed, MIN(*budget, scheduler->longest_chunk));
    assert(tokens > 0);
    *budget -= tokens;
    return (Assignment){sequence, tokens};
}

int scheduler_plan(Scheduler *scheduler, Assignment *plan) {
    grow_running(scheduler);

    int count = 0, budget = scheduler->token_budget;
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->running, link)
        if (budget > 0 && sequence->length - sequence->computed == 1)
            plan[count++] = assign(scheduler, sequence, &budget);
    TAILQ_FOREACH (sequence, &scheduler->running, link)
        if (budget > 0 && sequence->length - sequence->computed > 1)
            plan[count++] = assign(scheduler, sequence, &budget);
    while (budget > 0 && (sequence = admit(scheduler)))
        plan[count++] = assign(scheduler, sequence, &budget);
    return count;
}
