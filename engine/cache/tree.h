// The prefix cache's radix tree. Each node is a stretch of tokens with their pages of KV, and may
// hold a snapshot of the recurrent state at its end. A state cannot be rewound, so a model that has
// one resumes only at a snapshot. Others resume anywhere.
//
// The tree deals in the numbers of pages and slots, and touches no memory of theirs. Nothing keeps
// a pointer to a node: a sequence holds its pages itself, so any node may go at any time.
#pragma once

#include <sys/queue.h>

#include "engine/base/sizes.h"
#include "engine/cache/block_pool.h"
#include "engine/cache/copies.h"
#include "engine/cache/prefix.h"
#include "engine/kernel/kv_page.h"

typedef struct PrefixNode {
    struct PrefixNode *parent;
    LIST_HEAD(, PrefixNode) children;
    LIST_ENTRY(PrefixNode) sibling;
    TAILQ_ENTRY(PrefixNode) link, unsaved_link;

    Range span; // of positions
    Token *tokens;
    int *pages; // all that the span touches; the first also holds the tokens before the span
    int slot;   // or NO_SLOT
    Digest salt;
    int drift;     // 0 if it is exact, or else how many approximations in a row led to it
    bool is_donor; // approximate requests may take runs from the text that ends here

    uint64_t last_used; // by the tree's clock
    int hits;           // requests that resumed here
    bool is_reused;     // a request resumed here or further on
    bool is_landmark;   // see Snapshot
    bool is_unsaved;    // it waits for the disk tier
} PrefixNode;

typedef struct {
    BlockPool pages, slots; // the running sequences' too
    PrefixNode root;
    TAILQ_HEAD(, PrefixNode) nodes;   // but for the root
    TAILQ_HEAD(, PrefixNode) unsaved; // the newest first
    int unsaved_count;
    bool tracks_unsaved;
    uint64_t clock; // counts the requests
} PrefixTree;

// The caller has set up the pools. The tree must not move afterwards.
void tree_init(PrefixTree *tree);
void tree_free(PrefixTree *tree);

static inline bool tree_needs_state(const PrefixTree *tree) {
    return tree->slots.item_bytes > 0;
}

static inline bool tree_can_resume_after(const PrefixTree *tree, const PrefixNode *node) {
    return node->slot != NO_SLOT || !tree_needs_state(tree);
}

static inline int node_page_count(const PrefixNode *node) {
    return CEIL_DIV(node->span.end, PAGE_TOKENS) - node->span.begin / PAGE_TOKENS;
}

// The first `position` tokens of the path to `node`, which holds the last of them.
typedef struct {
    PrefixNode *node;
    int position;
} Place;

typedef struct {
    Place resume; // the furthest that a sequence can go on from; the root, at 0, on a miss
    Place known;  // where the tree's tokens end or differ
    int exact;    // how many of the tokens before `resume` are exact
} Match;

Match tree_match(PrefixTree *tree, Prefix prefix, bool may_approximate);

// From the start of the text. The caller frees each.
int *tree_list_pages(Place place);
Token *tree_list_tokens(Place place);

// What a sequence has computed.
typedef struct {
    Prefix prefix;
    const int *pages;
    int exact_until, drift; // tokens from there on are approximate
    bool is_donor;
} Computed;

// Adds the text up to the snapshot. The tree takes its own holds, on what it did not have.
void tree_insert(PrefixTree *tree, Computed computed, Snapshot snapshot);

// Notes that a request has resumed there.
void tree_count_hit(PrefixTree *tree, Place place);

// Drops a node's snapshot, and a leaf altogether. What then leads to no snapshot goes too.
void tree_evict(PrefixTree *tree, PrefixNode *node);

// Drops every node.
void tree_clear(PrefixTree *tree);

// The newest exact node that was added or hit since it was last taken, or NULL.
PrefixNode *tree_take_unsaved(PrefixTree *tree);
