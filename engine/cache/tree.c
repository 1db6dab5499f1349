#include "engine/cache/tree.h"

#include <assert.h>

void tree_init(PrefixTree *tree) {
    tree->root = (PrefixNode){.slot = NO_SLOT};
    TAILQ_INIT(&tree->nodes);
    TAILQ_INIT(&tree->unsaved);
}

static void set_unsaved(PrefixTree *tree, PrefixNode *node, bool is_unsaved) {
    if (node->is_unsaved)
        TAILQ_REMOVE(&tree->unsaved, node, unsaved_link);
    tree->unsaved_count -= node->is_unsaved;
    node->is_unsaved = is_unsaved && tree->tracks_unsaved && node->drift == 0;
    tree->unsaved_count += node->is_unsaved;
    if (node->is_unsaved)
        TAILQ_INSERT_HEAD(&tree->unsaved, node, unsaved_link);
}

PrefixNode *tree_take_unsaved(PrefixTree *tree) {
    PrefixNode *node = TAILQ_FIRST(&tree->unsaved);
    if (node)
        set_unsaved(tree, node, false);
    return node;
}

// Gives the node copies of the span's tokens and page numbers. Those that it had are the caller's.
static void fill(PrefixTree *tree, PrefixNode *node, Range span, const Token *tokens,
                 const int *pages) {
    node->span = span;
    node->tokens = mem_copy(tokens, range_size(span), sizeof *tokens);
    node->pages = mem_copy(pages, node_page_count(node), sizeof *pages);
    for (int i = 0; i < node_page_count(node); i++)
        block_pool_hold(&tree->pages, pages[i]);
}

static void empty(PrefixTree *tree, const PrefixNode *node) {
    for (int i = node_page_count(node); i-- > 0;)
        block_pool_drop(&tree->pages, node->pages[i]);
    free(node->tokens);
    free(node->pages);
}

static PrefixNode *add_child(PrefixTree *tree, PrefixNode *parent, Digest salt, int drift) {
    PrefixNode *node = mem_alloc(1, sizeof *node);
    *node = (PrefixNode){
        .parent = parent, .slot = NO_SLOT, .salt = salt, .drift = drift, .last_used = tree->clock};
    LIST_INSERT_HEAD(&parent->children, node, sibling);
    TAILQ_INSERT_TAIL(&tree->nodes, node, link);
    return node;
}

// The node that ends at the place. If none does, a new one takes the tokens before it.
static PrefixNode *split(PrefixTree *tree, Place place) {
    PrefixNode *lower = place.node;
    const PrefixNode whole = *lower;
    const int cut = place.position;
    if (cut == whole.span.end)
        return lower;
    PrefixNode *upper = add_child(tree, whole.parent, whole.salt, whole.drift);
    upper->is_donor = whole.is_donor;
    upper->last_used = whole.last_used;
    upper->is_reused = whole.is_reused;
    LIST_REMOVE(lower, sibling);
    LIST_INSERT_HEAD(&upper->children, lower, sibling);
    lower->parent = upper;

    fill(tree, upper, (Range){whole.span.begin, cut}, whole.tokens, whole.pages);
    fill(tree, lower, (Range){cut, whole.span.end}, whole.tokens + cut - whole.span.begin,
         whole.pages + cut / PAGE_TOKENS - whole.span.begin / PAGE_TOKENS);
    empty(tree, &whole);
    return upper;
}

// As far as the prefix follows one child. The node is NULL if it follows none. Exact and
// approximate results for the same tokens are different children.
static Place step_down(const PrefixNode *node, Prefix prefix, bool approximate) {
    const int begin = node->span.end;
    PrefixNode *child = begin < prefix.count ? LIST_FIRST(&node->children) : NULL;
    while (child && (child->tokens[0] != prefix.ids[begin] || (child->drift > 0) != approximate ||
                     !digest_equal(child->salt, prefix.salt)))
        child = LIST_NEXT(child, sibling);
    if (!child)
        return (Place){0};
    const int most = MIN(child->span.end, prefix.count) - begin;
    return (Place){child, begin + tokens_in_common(child->tokens, prefix.ids + begin, most)};
}

static Match descend(PrefixTree *tree, PrefixNode *from, Prefix prefix, bool approximate) {
    Match match = {.resume = {&tree->root, 0}, .known = {from, from->span.end}};
    for (Place next; (next = step_down(match.known.node, prefix, approximate)).node;) {
        match.known = next;
        const bool is_whole = next.position == next.node->span.end;
        if (!tree_needs_state(tree) || (is_whole && next.node->slot != NO_SLOT))
            match.resume = next;
        if (!is_whole)
            break;
    }
    match.exact = approximate ? from->span.end : match.resume.position;
    return match;
}

Match tree_match(PrefixTree *tree, Prefix prefix, bool may_approximate) {
    const Match exact = descend(tree, &tree->root, prefix, false);
    Match best = exact;
    int to_beat = exact.resume.position + PAGE_TOKENS; // so few are better computed
    for (PrefixNode *fork = exact.known.node; fork && may_approximate; fork = fork->parent) {
        if (fork->span.end > exact.known.position)
            continue;
        const Match match = descend(tree, fork, prefix, true);
        if (match.resume.position > to_beat) {
            best = match;
            to_beat = match.resume.position;
        }
    }
    return best;
}

// Where two nodes meet inside a page, only the later one's copy has the tokens of both.
int *tree_list_pages(Place place) {
    int page = CEIL_DIV(place.position, PAGE_TOKENS);
    int *pages = mem_alloc(page, sizeof *pages);
    for (const PrefixNode *node = place.node; page > 0; node = node->parent)
        for (const int first = node->span.begin / PAGE_TOKENS; page > first; page--)
            pages[page - 1] = node->pages[page - 1 - first];
    return pages;
}

Token *tree_list_tokens(Place place) {
    Token *tokens = mem_alloc(place.position, sizeof *tokens);
    for (const PrefixNode *node = place.node; node->parent; node = node->parent)
        memcpy(tokens + node->span.begin, node->tokens,
               (MIN(node->span.end, place.position) - node->span.begin) * sizeof *tokens);
    return tokens;
}

void tree_insert(PrefixTree *tree, Computed computed, Snapshot snapshot) {
    assert(snapshot.position > 0 && snapshot.position <= computed.prefix.count);
    PrefixNode *node = &tree->root;
    while (node->span.end < snapshot.position) {
        const int begin = node->span.end;
        const bool approximate = begin >= computed.exact_until;
        Prefix prefix = computed.prefix;
        prefix.count = MIN(snapshot.position, approximate ? INT32_MAX : computed.exact_until);
        const Place next = step_down(node, prefix, approximate);
        if (next.node) {
            node = split(tree, next);
            continue;
        }
        node = add_child(tree, node, prefix.salt, approximate ? computed.drift : 0);
        fill(tree, node, (Range){begin, prefix.count}, prefix.ids + begin,
             computed.pages + begin / PAGE_TOKENS);
    }
    if (node->slot == NO_SLOT && snapshot.slot != NO_SLOT) {
        node->slot = snapshot.slot;
        block_pool_hold(&tree->slots, node->slot);
    }
    node->is_landmark |= snapshot.is_landmark;
    node->is_donor |= computed.is_donor;
    node->last_used = tree->clock;
    set_unsaved(tree, node, true);
}

void tree_count_hit(PrefixTree *tree, Place place) {
    if (place.position == 0)
        return;
    PrefixNode *node = split(tree, place);
    node->hits += node->hits < INT32_MAX;
    node->last_used = tree->clock;
    set_unsaved(tree, node, true); // so that its files stay as fresh as it is
    for (; node && !node->is_reused; node = node->parent)
        node->is_reused = true;
}

static void drop_snapshot(PrefixTree *tree, PrefixNode *node) {
    if (node->slot != NO_SLOT)
        block_pool_drop(&tree->slots, node->slot);
    node->slot = NO_SLOT;
    set_unsaved(tree, node, false);
}

static void free_node(PrefixTree *tree, PrefixNode *node) {
    drop_snapshot(tree, node);
    empty(tree, node);
    TAILQ_REMOVE(&tree->nodes, node, link);
    free(node);
}

void tree_evict(PrefixTree *tree, PrefixNode *node) {
    drop_snapshot(tree, node);
    const uint64_t last_used = node->last_used;
    while (node->parent && LIST_EMPTY(&node->children)) {
        PrefixNode *parent = node->parent;
        LIST_REMOVE(node, sibling);
        free_node(tree, node);
        node = parent;
        if (LIST_EMPTY(&node->children)) // it is now the tip of that text
            node->last_used = MAX(node->last_used, last_used);
        if (tree_can_resume_after(tree, node))
            break;
    }
}

void tree_clear(PrefixTree *tree) {
    for (PrefixNode *node = TAILQ_FIRST(&tree->nodes), *next; node; node = next) {
        next = TAILQ_NEXT(node, link);
        free_node(tree, node);
    }
    LIST_INIT(&tree->root.children);
}

void tree_free(PrefixTree *tree) {
    tree_clear(tree);
    block_pool_free(&tree->pages);
    block_pool_free(&tree->slots);
}
