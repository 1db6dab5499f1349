// Makes terms, in a normal form under which a regular one has finitely many derivatives.
#include "engine/grammar/terms.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/account.h"
#include "engine/base/memory.h"
#include "engine/base/sizes.h"

static Term append(Terms *terms, TermNode node) {
    terms->exhausted |= terms->count == MAX_TERMS;
    if (!terms->exhausted && terms->count == terms->capacity && terms->count > TERM_ALL)
        terms->exhausted = // the nodes double, and their table with them
            mem_claim(2 * terms->count * sizeof node, &(Error){{0}}) != STATUS_OK;
    if (terms->exhausted)
        return TERM_NONE;
    terms->nodes = mem_grow(terms->nodes, &terms->capacity, terms->count + 1, sizeof node);
    terms->nodes[terms->count] = node;
    return (Term)terms->count++;
}

Terms terms_create(int64_t fuel) {
    Terms terms = {.table_size = 1 << 10, .fuel = fuel};
    terms.table = mem_alloc(terms.table_size, sizeof *terms.table);
    terms.derivatives = mem_alloc(DERIVATIVE_SLOTS, sizeof *terms.derivatives);
    append(&terms, (TermNode){.barren = true});
    append(&terms, (TermNode){.nullable = true});
    append(&terms, (TermNode){.nullable = true, .firsts = UINT64_MAX});
    return terms;
}

Terms terms_copy(const Terms *terms) {
    Terms copy = *terms;
    copy.nodes = mem_copy(terms->nodes, terms->count, sizeof *copy.nodes);
    copy.capacity = terms->count;
    copy.table = mem_copy(terms->table, terms->table_size, sizeof *copy.table);
    copy.derivatives = mem_copy(terms->derivatives, DERIVATIVE_SLOTS, sizeof *copy.derivatives);
    copy.paused = (MatchSearch){0};
    copy.stack = NULL;
    copy.height = copy.stack_capacity = 0;
    return copy;
}

void terms_free(Terms *terms) {
    free(terms->nodes);
    free(terms->table);
    free(terms->stack);
    free(terms->paused.visits);
    free(terms->derivatives);
}

bool terms_spend(Terms *terms, size_t fuel) {
    terms->fuel -= (int64_t)fuel;
    terms->exhausted |= terms->fuel < 0;
    return !terms->exhausted;
}

// Where the node is in the table, or belongs.
static Term *find(const Terms *terms, const TermNode *node) {
    uint64_t hash = ((uint64_t)node->a << 32 | node->b) * 0x9E3779B97F4A7C15U;
    hash = (hash ^ hash >> 32 ^ ((uint64_t)node->c << 8 | node->kind)) * 0xD6E8FEB86659FD93U;
    for (size_t at = hash >> 32;; at++) {
        Term *slot = &terms->table[at & (terms->table_size - 1)];
        const TermNode *other = &terms->nodes[*slot];
        if (*slot == TERM_NONE || (other->kind == node->kind && other->a == node->a &&
                                   other->b == node->b && other->c == node->c))
            return slot;
    }
}

static void rebuild_table(Terms *terms) {
    free(terms->table);
    terms->table_size = next_power_of_two(4 * terms->count);
    terms->table = mem_alloc(terms->table_size, sizeof *terms->table);
    for (Term term = TERM_ALL + 1; term < terms->count; term++)
        if (terms->nodes[term].kind != NODE_RULE)
            *find(terms, &terms->nodes[term]) = term;
}

static void forget_derivatives(Terms *terms) {
    memset(terms->derivatives, 0, DERIVATIVE_SLOTS * sizeof *terms->derivatives);
    terms->fuel -= DERIVATIVE_SLOTS / 256;
}

Attempt terms_begin_attempt(Terms *terms, int64_t reserve) {
    reserve = MIN(reserve, terms->fuel);
    terms->fuel -= reserve;
    return (Attempt){terms->count, reserve};
}

bool terms_end_attempt(Terms *terms, Attempt attempt) {
    const bool failed = terms->exhausted || terms->count > MAX_TERMS / 2;
    terms->exhausted = false;
    terms->fuel = MAX(terms->fuel, 0) + attempt.reserve;
    if (failed && terms->count > attempt.count) {
        terms->count = attempt.count;
        terms->paused.count = 0;
        terms->sealed = MIN(terms->sealed, terms->count);
        terms->fuel -= (int64_t)terms->count / 4;
        rebuild_table(terms);
        forget_derivatives(terms);
    }
    return !failed;
}

static Term intern(Terms *terms, TermNode node) {
    if (!terms_spend(terms, 1))
        return TERM_NONE;
    if (2 * terms->count > terms->table_size)
        rebuild_table(terms);
    Term *slot = find(terms, &node);
    if (*slot == TERM_NONE)
        *slot = append(terms, node);
    return *slot;
}

static Term join(Terms *terms, NodeKind kind, Term a, Term b) {
    const TermNode x = terms->nodes[a], y = terms->nodes[b];
    TermNode node = {
        .kind = kind,
        .a = a,
        .b = b,
        .firsts = x.firsts | y.firsts,
        .nullable = kind == NODE_OR ? x.nullable || y.nullable : x.nullable && y.nullable,
        .doubtful = kind == NODE_AND || x.doubtful || y.doubtful,
    };
    if (kind == NODE_AND)
        node.firsts = x.firsts & y.firsts;
    else if (kind == NODE_THEN && !x.nullable)
        node.firsts = x.firsts;
    return intern(terms, node);
}

Term term_bytes(Terms *terms, uint8_t first, uint8_t last) {
    if (first > last)
        return TERM_NONE;
    const uint64_t firsts = UINT64_MAX << first / 4 & UINT64_MAX >> (63 - last / 4);
    return intern(terms, (TermNode){.kind = NODE_BYTES, .a = first, .b = last, .firsts = firsts});
}

Term term_text(Terms *terms, Str text) {
    Term rest = TERM_EMPTY;
    for (size_t at = text.size; at-- > 0;)
        rest = term_then(terms, term_bytes(terms, text.data[at], text.data[at]), rest);
    return rest;
}

void terms_push(Terms *terms, Term term) {
    ARRAY_PUSH(terms->stack, terms->height, terms->stack_capacity, term);
}

// Pushes the items of a list whose links are of this kind.
static void push_items(Terms *terms, NodeKind kind, Term list) {
    for (; terms->nodes[list].kind == kind && terms_spend(terms, 1); list = terms->nodes[list].b)
        terms_push(terms, terms->nodes[list].a);
    terms_push(terms, list);
}

Term term_then(Terms *terms, Term first, Term second) {
    if (first == TERM_NONE || second == TERM_NONE)
        return TERM_NONE;
    if (first == TERM_EMPTY || second == TERM_EMPTY)
        return first == TERM_EMPTY ? second : first;
    const size_t height = terms->height;
    push_items(terms, NODE_THEN, first);
    while (terms->height > height)
        second = join(terms, NODE_THEN, terms->stack[--terms->height], second);
    return second;
}

Term term_sequence(Terms *terms, const Term *parts, size_t count) {
    Term rest = TERM_EMPTY;
    while (count-- > 0)
        rest = term_then(terms, parts[count], rest);
    return rest;
}

static int compare_terms(const void *a, const void *b) {
    const Term x = *(const Term *)a, y = *(const Term *)b;
    return (x > y) - (x < y);
}

Term terms_pop_choices(Terms *terms, size_t height) {
    const size_t end = terms->height;
    for (size_t i = height; i < end; i++)
        if (terms->stack[i] != TERM_NONE)
            push_items(terms, NODE_OR, terms->stack[i]);
    const size_t count = terms->height - end;
    terms->height = height;
    if (count == 0)
        return TERM_NONE;
    Term *choices = terms->stack + end;
    qsort(choices, count, sizeof *choices, compare_terms);
    Term all = choices[0];
    for (size_t i = 1; i < count && all != TERM_ALL; i++)
        if (choices[i] != choices[i - 1])
            all = choices[i] == TERM_ALL ? TERM_ALL : join(terms, NODE_OR, choices[i], all);
    return all;
}

Term term_or(Terms *terms, Term a, Term b) {
    if (a == TERM_NONE || b == TERM_NONE)
        return a == TERM_NONE ? b : a;
    terms_push(terms, a);
    terms_push(terms, b);
    return terms_pop_choices(terms, terms->height - 2);
}

Term term_repeat(Terms *terms, Term term, uint32_t least, uint32_t most) {
    if (least > most || (term == TERM_NONE && least > 0))
        return TERM_NONE;
    if (most == 0 || term == TERM_NONE || term == TERM_EMPTY)
        return TERM_EMPTY;
    const TermNode item = terms->nodes[term];
    least = item.nullable ? 0 : least;
    return intern(terms, (TermNode){.kind = NODE_REPEAT,
                                    .a = term,
                                    .b = least,
                                    .c = most,
                                    .firsts = item.firsts,
                                    .nullable = least == 0,
                                    .doubtful = item.doubtful});
}

Term term_any_order(Terms *terms, Term item, Term others) {
    if (item == TERM_NONE || others == TERM_NONE)
        return TERM_NONE;
    return join(terms, NODE_ANY_ORDER, item, others);
}

Term term_and(Terms *terms, Term a, Term b) {
    const Term low = MIN(a, b), high = MAX(a, b);
    if (low == TERM_NONE || low == TERM_EMPTY)
        return term_is_nullable(terms, high) ? low : TERM_NONE;
    return low == TERM_ALL || low == high ? high : join(terms, NODE_AND, low, high);
}

Term term_not(Terms *terms, Term term) {
    if (term == TERM_NONE || term == TERM_ALL)
        return term == TERM_NONE ? TERM_ALL : TERM_NONE;
    return intern(terms, (TermNode){.kind = NODE_NOT,
                                    .a = term,
                                    .firsts = UINT64_MAX,
                                    .nullable = !term_is_nullable(terms, term),
                                    .doubtful = true});
}

Term term_multiple(Terms *terms, uint32_t divisor, uint32_t remainder, uint32_t places) {
    uint32_t at_end = remainder; // if only zeros follow
    for (uint32_t i = 0; i < places % PAST_POINT; i++)
        at_end = at_end * 10 % divisor;
    return intern(terms, (TermNode){.kind = NODE_MULTIPLE,
                                    .a = divisor,
                                    .b = remainder,
                                    .c = places,
                                    .firsts = UINT64_MAX,
                                    .nullable = at_end == 0,
                                    .doubtful = true});
}

Term term_prune(Terms *terms, Term term) {
    const TermNode node = terms->nodes[term];
    if (!node.doubtful)
        return term;
    if (!term_can_match(terms, term))
        return TERM_NONE;
    return intern(terms, (TermNode){.kind = NODE_PRUNED,
                                    .a = term,
                                    .firsts = node.firsts,
                                    .nullable = node.nullable});
}

Term term_rule(Terms *terms) {
    return append(terms, (TermNode){.kind = NODE_RULE, .firsts = UINT64_MAX});
}

void term_define(Terms *terms, Term rule, Term body) {
    if (terms->exhausted)
        return;
    terms->nodes[rule].a = body;
    terms->nodes[rule].firsts = terms->nodes[body].firsts;
}

// `ends` is what is known so far of the nodes that are not yet sealed.
static bool is_known_to_end(const Terms *terms, const bool *ends, Term term) {
    return term < terms->sealed ? !terms->nodes[term].barren : ends[term - terms->sealed];
}

static bool can_end(const Terms *terms, const bool *ends, const TermNode *node) {
    switch (node->kind) {
    case NODE_THEN:
    case NODE_AND:
    case NODE_ANY_ORDER:
        return is_known_to_end(terms, ends, node->a) && is_known_to_end(terms, ends, node->b);
    case NODE_OR:
        return is_known_to_end(terms, ends, node->a) || is_known_to_end(terms, ends, node->b);
    case NODE_REPEAT:
    case NODE_RULE:
        return node->nullable || is_known_to_end(terms, ends, node->a);
    default:
        return !node->barren;
    }
}

void terms_seal(Terms *terms) {
    TermNode *fresh = terms->nodes + terms->sealed;
    const size_t count = terms->count - terms->sealed;
    bool *ends = mem_alloc(count, sizeof *ends);
    for (bool grew = true; grew && terms_spend(terms, count / 16);) {
        grew = false;
        for (size_t i = 0; i < count; i++)
            if (!ends[i] && can_end(terms, ends, &fresh[i]))
                grew = ends[i] = true;
    }
    bool has_closed = false;
    for (size_t i = 0; i < count && !terms->exhausted; i++) {
        if (!ends[i]) {
            has_closed = fresh[i].barren = true;
            fresh[i].firsts = 0;
        }
    }
    free(ends);
    if (!terms->exhausted)
        terms->sealed = terms->count;
    if (has_closed)
        forget_derivatives(terms);
}
