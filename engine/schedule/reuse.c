#include "engine/schedule/reuse.h"

enum {
    MIN_LOADED_TOKENS = 32 // fewer are computed sooner than a state is read from the disk
};

// `from` are the pages of a text that has these tokens `shift` positions earlier.
static void copy_kv(Scheduler *scheduler, const int *from, const Sequence *to, Range span,
                    int shift) {
    Copying *copying = &scheduler->copying;
    for (int position = span.begin; position < span.end;) {
        KvCopy copy = {
            .from_page = from[(position - shift) / PAGE_TOKENS],
            .from_token = (position - shift) % PAGE_TOKENS,
            .to_page = to->pages[position / PAGE_TOKENS],
            .to_token = position % PAGE_TOKENS,
            .shift = shift,
        };
        copy.count = MIN(span.end - position, PAGE_TOKENS - MAX(copy.from_token, copy.to_token));
        block_pool_hold(&scheduler->tree.pages, copy.from_page);
        copying->kv =
            mem_grow(copying->kv, &copying->kv_capacity, copying->kv_count + 1, sizeof copy);
        copying->kv[copying->kv_count++] = copy;
        position += copy.count;
    }
}

// Takes over the caller's hold on `from`.
static void copy_state(Scheduler *scheduler, int from, const Sequence *to) {
    Copying *copying = &scheduler->copying;
    if (from == NO_SLOT)
        return;
    copying->states = mem_grow(copying->states, &copying->state_capacity, copying->state_count + 1,
                               sizeof *copying->states);
    copying->states[copying->state_count++] = (StateCopy){from, to->slot};
}

void reuse_end_copying(Scheduler *scheduler) {
    Copying *copying = &scheduler->copying;
    while (copying->kv_count > 0)
        block_pool_drop(&scheduler->tree.pages, copying->kv[--copying->kv_count].from_page);
    while (copying->state_count > 0)
        block_pool_drop(&scheduler->tree.slots, copying->states[--copying->state_count].from_slot);
}

static int hold_snapshot(PrefixTree *tree, const PrefixNode *node) {
    if (node->slot != NO_SLOT)
        block_pool_hold(&tree->slots, node->slot);
    return node->slot;
}

static int pages_lacking(const Sequence *sequence, int length) {
    return MAX(0, CEIL_DIV(length, PAGE_TOKENS) - sequence->page_count);
}

bool reuse_take_pages(Scheduler *scheduler, Sequence *sequence, int length, int slots) {
    BlockPool *pages = &scheduler->tree.pages;
    const int lacking = pages_lacking(sequence, length);
    if (lacking == 0)
        return true;
    if (pages->used + lacking > scheduler->options.page_count ||
        !budget_make_room(&scheduler->options.budget, &scheduler->tree, lacking, slots))
        return false;
    for (int i = 0; i < lacking; i++) {
        const int page = budget_take(&scheduler->options.budget, &scheduler->tree, ITEM_PAGE);
        sequence->pages[sequence->page_count++] = page;
        block_pool_use(pages, page);
    }
    return true;
}

static void leave_pages(Scheduler *scheduler, Sequence *sequence) {
    while (sequence->page_count > 0)
        block_pool_leave(&scheduler->tree.pages, sequence->pages[--sequence->page_count]);
}

// Whether the running sequences' share has room for it, if it starts with those `pages`.
static bool has_room(const Scheduler *scheduler, const Sequence *sequence, const int *pages,
                     int count) {
    const BlockPool *pool = &scheduler->tree.pages;
    int needed = pages_lacking(sequence, sequence->length);
    for (int i = 0; i < count; i++)
        needed -= pool->holders[pages[i]].users > 0;
    return pool->used + needed <= scheduler->options.page_count;
}

// Shares the whole pages before the place. The rest of the last one, and the state, are copied.
static bool start_at(Scheduler *scheduler, Sequence *sequence, Place place, const int *pages) {
    PrefixTree *tree = &scheduler->tree;
    const int whole = place.position / PAGE_TOKENS;
    const Range rest = {whole * PAGE_TOKENS, place.position};
    if (!has_room(scheduler, sequence, pages, whole))
        return false;
    for (; sequence->page_count < whole; sequence->page_count++) {
        sequence->pages[sequence->page_count] = pages[sequence->page_count];
        block_pool_use(&tree->pages, pages[sequence->page_count]);
    }

    // Making room may evict the very node, so what is to be copied is held meanwhile.
    const int snapshot = sequence->loading ? NO_SLOT : hold_snapshot(tree, place.node);
    if (range_size(rest) > 0)
        block_pool_hold(&tree->pages, pages[whole]);
    tree->clock++;
    if (!sequence->loading && !sequence->is_counted) // its own work, after a preemption, is no hit
        tree_count_hit(tree, place);
    const bool fits = reuse_take_pages(scheduler, sequence, sequence->length, 1);
    if (fits) {
        sequence->slot = budget_take(&scheduler->options.budget, tree, ITEM_SLOT);
        block_pool_use(&tree->slots, sequence->slot);
        sequence->computed = place.position;
        copy_kv(scheduler, pages, sequence, rest, 0);
        copy_state(scheduler, snapshot, sequence);
    } else {
        leave_pages(scheduler, sequence);
        if (snapshot != NO_SLOT)
            block_pool_drop(&tree->slots, snapshot);
    }
    if (range_size(rest) > 0)
        block_pool_drop(&tree->pages, pages[whole]);
    return fits;
}

bool reuse_admit(Scheduler *scheduler, Sequence *sequence) {
    PrefixTree *tree = &scheduler->tree;
    const Prefix prefix = sequence_prefix(sequence);
    const Match match = tree_match(tree, prefix, sequence->may_approximate);
    Place start = match.resume;
    sequence->loading = sequence->stored >= start.position + MIN_LOADED_TOKENS;
    if (sequence->loading) { // the state comes from the disk, so any KV will do
        start = tree_match(tree, prefix, false).known;
        start.position = MIN(start.position, sequence->stored) / PAGE_TOKENS * PAGE_TOKENS;
    }
    sequence->drift = start.node->drift;
    sequence->exact_until = sequence->drift > 0 ? match.exact : INT32_MAX;
    sequence->last_snapshot = sequence->loading ? 0 : start.position;
    sequence->fork = match.known.position;
    sequence->has_begun = false;

    int *pages = tree_list_pages(start);
    const bool fits = start_at(scheduler, sequence, start, pages);
    free(pages);
    sequence->loading &= fits;
    return fits;
}

static void plan_grafts(Scheduler *scheduler, Sequence *sequence) {
    PrefixTree *tree = &scheduler->tree;
    Prefix prompt = sequence_prefix(sequence);
    prompt.count = MIN(prompt.count, sequence->prompt_count - 1);
    CachedRun runs[MAX_RUNS];
    const int count = runs_find(tree, prompt, sequence->computed, scheduler->options.seam, runs);
    for (const CachedRun *run = runs; run < runs + count; run++) {
        const Place end = {run->donor, run->donor->span.end};
        int *pages = tree_list_pages(end);
        copy_kv(scheduler, pages, sequence, run->span, run->span.end - end.position);
        free(pages);
        tree_count_hit(tree, end);
        sequence->grafts[sequence->graft_count++] =
            (Graft){run->span, hold_snapshot(tree, run->donor)};
        sequence->exact_until = MIN(sequence->exact_until, run->span.begin);
        sequence->drift = MAX(sequence->drift, run->donor->drift + 1);
    }
}

// After a preemption it finds its own work again, which is no hit. But any approximation is told.
static void count_reuse(Scheduler *scheduler, Sequence *sequence) {
    const int exact = MIN(sequence->computed, sequence->exact_until);
    if (!sequence->is_counted) {
        sequence->is_counted = true;
        sequence->reused_exactly = exact;
        scheduler->prompt_tokens += sequence->prompt_count;
        scheduler->exact_tokens += exact;
    }
    if (sequence->reused_approximately > 0)
        return;
    int approximate = sequence->computed - exact;
    for (int i = 0; i < sequence->graft_count; i++)
        approximate += range_size(sequence->grafts[i].span);
    sequence->reused_approximately =
        MIN(approximate, sequence->prompt_count - sequence->reused_exactly);
    scheduler->approximate_tokens += sequence->reused_approximately;
}

void reuse_begin(Scheduler *scheduler, Sequence *sequence) {
    sequence->has_begun = true;
    if (sequence->may_approximate)
        plan_grafts(scheduler, sequence);
    count_reuse(scheduler, sequence);
}

// A seam comes before each graft, so a step has passed since the slot was last copied to.
int reuse_skip_grafts(Scheduler *scheduler, Sequence *sequence) {
    for (; sequence->grafts_done < sequence->graft_count; sequence->grafts_done++) {
        const Graft *graft = &sequence->grafts[sequence->grafts_done];
        if (sequence->computed < graft->span.begin)
            return graft->span.begin;
        copy_state(scheduler, graft->slot, sequence);
        sequence->computed = graft->span.end;
    }
    return sequence->length;
}

void reuse_release(Scheduler *scheduler, Sequence *sequence) {
    for (int i = sequence->grafts_done; i < sequence->graft_count; i++)
        if (sequence->grafts[i].slot != NO_SLOT)
            block_pool_drop(&scheduler->tree.slots, sequence->grafts[i].slot);
    sequence->graft_count = sequence->grafts_done = 0;
    leave_pages(scheduler, sequence);
    block_pool_leave(&scheduler->tree.slots, sequence->slot);
}
