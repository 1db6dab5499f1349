// Takes derivatives. Nodes are copied, not pointed to, because making a term may move them.
#include <stdlib.h>

#include "engine/base/memory.h"
#include "engine/grammar/terms.h"

enum {
    MAX_DEPTH = 400
};

static Term derive_sequence(Terms *terms, Term rest, uint8_t byte) {
    const size_t height = terms->height;
    for (bool reaches = true; reaches && terms_spend(terms, 1);) {
        const TermNode node = terms->nodes[rest];
        const bool is_last = node.kind != NODE_THEN;
        const Term head = term_derive(terms, is_last ? rest : node.a, byte);
        terms_push(terms, is_last ? head : term_then(terms, head, node.b));
        reaches = !is_last && term_is_nullable(terms, node.a);
        rest = node.b;
    }
    return terms_pop_choices(terms, height);
}

static Term derive_choices(Terms *terms, Term rest, uint8_t byte) {
    const size_t height = terms->height;
    for (; terms->nodes[rest].kind == NODE_OR && terms_spend(terms, 1); rest = terms->nodes[rest].b)
        terms_push(terms, term_derive(terms, terms->nodes[rest].a, byte));
    terms_push(terms, term_derive(terms, rest, byte));
    return terms_pop_choices(terms, height);
}

// A list in any order, less the item at its link `taken`.
static Term without(Terms *terms, Term list, Term taken) {
    const TermNode node = terms->nodes[list];
    return list == taken ? node.b : term_any_order(terms, node.a, without(terms, node.b, taken));
}

static Term derive_any_order(Terms *terms, Term list, uint8_t byte) {
    const size_t height = terms->height;
    for (Term link = list; link != TERM_EMPTY; link = terms->nodes[link].b) {
        const Term begun = term_derive(terms, terms->nodes[link].a, byte);
        if (begun != TERM_NONE)
            terms_push(terms, term_then(terms, begun, without(terms, list, link)));
    }
    return terms_pop_choices(terms, height);
}

static Term derive_multiple(Terms *terms, TermNode node, uint8_t byte) {
    const bool is_past_point = node.c >= PAST_POINT;
    if (byte == '.' && !is_past_point)
        return term_multiple(terms, node.a, node.b, node.c + PAST_POINT);
    if (node.c == PAST_POINT)
        return byte == '0' ? term_multiple(terms, node.a, node.b, node.c) : TERM_NONE;
    if (byte < '0' || byte > '9')
        return TERM_NONE;
    return term_multiple(terms, node.a, (node.b * 10 + byte - '0') % node.a,
                         node.c - is_past_point);
}

static Term derive(Terms *terms, Term term, uint8_t byte) {
    const TermNode node = terms->nodes[term];
    switch ((NodeKind)node.kind) {
    case NODE_CONSTANT:
        return term == TERM_ALL ? TERM_ALL : TERM_NONE;
    case NODE_BYTES:
        return byte >= node.a && byte <= node.b ? TERM_EMPTY : TERM_NONE;
    case NODE_THEN:
        return derive_sequence(terms, term, byte);
    case NODE_OR:
        return derive_choices(terms, term, byte);
    case NODE_AND:
        return term_and(terms, term_derive(terms, node.a, byte), term_derive(terms, node.b, byte));
    case NODE_NOT:
        return term_not(terms, term_derive(terms, node.a, byte));
    case NODE_REPEAT:
        return term_then(
            terms, term_derive(terms, node.a, byte),
            term_repeat(terms, node.a, node.b - (node.b > 0), node.c - (node.c != UNBOUNDED)));
    case NODE_ANY_ORDER:
        return derive_any_order(terms, term, byte);
    case NODE_MULTIPLE:
        return derive_multiple(terms, node, byte);
    case NODE_PRUNED:
        return term_prune(terms, term_derive(terms, node.a, byte));
    case NODE_RULE:
        return term_derive(terms, node.a, byte);
    }
    return TERM_NONE;
}

Term term_derive_anew(Terms *terms, Term term, uint8_t byte) {
    if (!(terms->nodes[term].firsts >> byte / 4 & 1))
        return TERM_NONE;
    terms->exhausted |= terms->depth == MAX_DEPTH;
    if (!terms_spend(terms, 1))
        return TERM_NONE;
    terms->depth++;
    const Term result = derive(terms, term, byte);
    terms->depth--;
    if (!terms->exhausted)
        *derivative_slot(terms, term, byte) = (Derivative){term << 8 | byte, result};
    return result;
}

Term term_after(Terms *terms, Term term, Str text) {
    for (size_t at = 0; at < text.size && term != TERM_NONE; at++)
        term = term_derive(terms, term, text.data[at]);
    return term;
}

// The search for a match

#define HAS_MATCH UINT32_MAX // in place of a node's last search

typedef struct Visit {
    Term term;
    uint32_t parent;
} Visit;

// Queues a term that is in doubt. True if it is known to have a match.
static bool visit(Terms *terms, MatchSearch *search, Term term, size_t parent) {
    TermNode *node = &terms->nodes[term];
    if (terms->exhausted || node->barren || node->search == search->id)
        return false;
    if (node->nullable || !node->doubtful || node->search == HAS_MATCH)
        return true;
    node->search = search->id;
    ARRAY_PUSH(search->visits, search->count, search->capacity, (Visit){term, (uint32_t)parent});
    return false;
}

// Breadth first, since most terms have a short match.
bool term_can_match(Terms *terms, Term term) {
    MatchSearch search = {.id = terms->searches + 1};
    bool found = visit(terms, &search, term, 0);
    if (search.count == 0)
        return found;
    terms->searches++;
    if (terms->paused.count > 0 && terms->paused.visits[0].term == term) {
        free(search.visits);
        search = terms->paused;
        terms->paused = (MatchSearch){0};
    }
    while (!found && search.done < search.count && terms_spend(terms, 32)) {
        const size_t at = search.done;
        for (int byte = 0; byte < 256 && !found; byte++)
            found = visit(terms, &search, term_derive(terms, search.visits[at].term, byte), at);
        search.done += !found && !terms->exhausted;
    }
    if (terms->exhausted) {
        free(terms->paused.visits);
        terms->paused = search;
        return false;
    }

    if (found) {
        for (size_t at = search.done; at > 0; at = search.visits[at].parent)
            terms->nodes[search.visits[at].term].search = HAS_MATCH;
        terms->nodes[term].search = HAS_MATCH;
    }
    for (size_t i = 0; !found && i < search.count; i++)
        terms->nodes[search.visits[i].term].barren = true;
    free(search.visits);
    return found;
}
