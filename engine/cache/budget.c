#include "engine/cache/budget.h"

#include <float.h>

enum {
    MAX_COUNTED_HITS = 100, // so that what was once hot does not stay for ever
    LANDMARK_ODDS = 16,     // against a snapshot in the middle of a text, which only an edit needs
};

// The tokens that a node's eviction would cost, for each byte that it frees, times how often it is
// used: its hits over the time since the last.
static double worth(const PrefixTree *tree, const PrefixNode *node) {
    const PrefixNode *before = node->parent;
    while (before->parent && !tree_can_resume_after(tree, before))
        before = before->parent;
    const int tokens = node->span.end - before->span.end;

    const bool is_leaf = LIST_EMPTY(&node->children);
    const bool is_running = tree->pages.holders[node->pages[node_page_count(node) - 1]].users > 0;
    const size_t pages = is_leaf && !is_running ? CEIL_DIV(tokens, PAGE_TOKENS) : 0;
    const size_t bytes = tree->slots.item_bytes + pages * tree->pages.item_bytes;
    if (bytes == 0)
        return DBL_MAX;
    const double odds = is_leaf || node->is_landmark || node->hits > 0 ? LANDMARK_ODDS : 1;
    const double uses = odds * (1 + MIN(node->hits, MAX_COUNTED_HITS));
    return uses * tokens / (double)bytes / (double)(1 + tree->clock - node->last_used);
}

typedef struct {
    PrefixNode *node;
    double worth;
} Victim;

// What has been reused is spared while it fills no more than half of the budget, so no number of
// one-off prompts can push it out. One pass over the tree costs less than taking one snapshot.
static bool evict_one(const Budget *budget, PrefixTree *tree, bool must) {
    Victim fresh = {0}, proven = {0};
    size_t proven_bytes = 0;
    PrefixNode *node;
    TAILQ_FOREACH (node, &tree->nodes, link) {
        const bool is_leaf = LIST_EMPTY(&node->children);
        const bool is_proven = node->hits > 0 || (is_leaf && node->is_reused);
        if (node->is_reused)
            proven_bytes += node_page_count(node) * tree->pages.item_bytes;
        if (is_proven && node->slot != NO_SLOT)
            proven_bytes += tree->slots.item_bytes;
        if (!is_leaf && node->slot == NO_SLOT)
            continue;
        const Victim candidate = {node, worth(tree, node)};
        Victim *least = is_proven ? &proven : &fresh;
        if (!least->node || candidate.worth < least->worth)
            *least = candidate;
    }
    const bool is_spared = proven_bytes <= budget->idle_bytes / 2;
    node = fresh.node;
    if (proven.node && (node ? !is_spared && proven.worth < fresh.worth : !is_spared || must))
        node = proven.node;
    if (node)
        tree_evict(tree, node);
    return node != NULL;
}

static bool are_free(const PrefixTree *tree, int pages, int slots) {
    return tree->pages.free_count >= pages && tree->slots.free_count >= slots;
}

static bool fits_pool(const Budget *budget, const PrefixTree *tree, size_t more) {
    return budget_spent(tree) + tree->pages.used * tree->pages.item_bytes + more <=
           budget->pool_bytes;
}

bool budget_make_room(const Budget *budget, PrefixTree *tree, int pages, int slots) {
    for (;;) {
        const bool must = !are_free(tree, pages, slots) ||
                          !fits_pool(budget, tree, pages * tree->pages.item_bytes);
        if ((!must && budget_spent(tree) <= budget->idle_bytes) || !evict_one(budget, tree, must))
            return are_free(tree, pages, slots);
    }
}

int budget_take(const Budget *budget, PrefixTree *tree, ItemKind kind) {
    BlockPool *pool = kind == ITEM_PAGE ? &tree->pages : &tree->slots;
    const bool is_cold = pool->warm == 0;
    const int item = block_pool_next(pool);
    if (is_cold && budget->memory)
        budget->memory->take(budget->context, kind, item);
    return item;
}

bool budget_allow_snapshot(const Budget *budget, PrefixTree *tree) {
    const size_t bytes = tree->slots.item_bytes;
    while (!are_free(tree, 0, 1) || !fits_pool(budget, tree, bytes) ||
           budget_spent(tree) + bytes > budget->idle_bytes)
        if (!evict_one(budget, tree, false))
            return false;
    return true;
}

// Running sequences keep as much as they have ever needed, since they will need it again.
void budget_return_memory(const Budget *budget, PrefixTree *tree) {
    BlockPool *pages = &tree->pages, *slots = &tree->slots;
    const size_t most =
        MIN(budget->pool_bytes, budget->idle_bytes + pages->most_used * pages->item_bytes) +
        slots->most_used * slots->item_bytes;
    const CacheMemory *memory = budget->memory;
    while (memory) {
        const size_t resident = block_pool_resident_bytes(pages) +
                                block_pool_resident_bytes(slots) + memory->slack(budget->context);
        if (resident <= most)
            return;
        const size_t warm_pages = pages->warm * pages->item_bytes;
        const size_t warm_slots = slots->warm * slots->item_bytes;
        if (warm_pages > warm_slots) {
            memory->discard(budget->context, ITEM_PAGE, block_pool_cool(pages));
        } else if (warm_slots > 0) {
            memory->discard(budget->context, ITEM_SLOT, block_pool_cool(slots));
        } else {
            memory->trim(budget->context, resident - most); // last, since it splits huge pages
            return;
        }
    }
}
