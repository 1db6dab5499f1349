// Sets of byte strings, as regular expressions with intersection, complement and recursion.
//
// There is no automaton. The state after some bytes is again a term: the derivative, which matches
// what may follow them (Brzozowski, 1964). Equal terms share one number, so derivatives can be
// cached, and only the states that a reply comes near are ever made.
#pragma once

#include "engine/base/str.h"

typedef uint32_t Term;

enum {
    TERM_NONE,  // matches nothing
    TERM_EMPTY, // matches the empty string
    TERM_ALL,   // matches any bytes

    MAX_TERMS = 1 << 21,
    DERIVATIVE_SLOTS = 1 << 16,
    PAST_POINT = 1 << 8,
};

#define UNBOUNDED UINT32_MAX

typedef enum {
    NODE_CONSTANT,
    NODE_BYTES,     // one byte from a to b
    NODE_THEN,      // a, which is no NODE_THEN, and then b
    NODE_OR,        // a, which is no NODE_OR, or b; a is above all of b's choices
    NODE_AND,       // a and b at once
    NODE_NOT,       // anything but a
    NODE_REPEAT,    // a, from b to c times
    NODE_ANY_ORDER, // a, and the items of the list b, in any order
    NODE_MULTIPLE,  // the rest of a numeral, which makes a multiple of a: see term_multiple
    NODE_PRUNED,    // a, but only by bytes after which it can still be completed
    NODE_RULE,      // a, which may be made later and refer to this
} NodeKind;

typedef struct {
    uint64_t firsts; // bit i is clear if no match begins with a byte from 4i to 4i + 3
    uint32_t a, b, c;
    uint32_t search; // the last search for a match that has come by
    uint8_t kind;
    bool nullable; // it matches the empty string
    bool doubtful; // it may match nothing
    bool barren;   // it is known to match nothing
} TermNode;

typedef struct {
    uint32_t key; // the term and the byte
    Term result;
} Derivative;

// For a match of its first visit's term.
typedef struct {
    uint32_t id;
    struct Visit *visits;
    size_t done, count, capacity;
} MatchSearch;

// For one thread at a time. Outside input decides how much work there is, so that is metered: when
// the fuel or the room runs out, `exhausted` is set, and all results from then on are void.
// None of those is remembered, so with new fuel the flag may be cleared and the work begun again.
typedef struct {
    TermNode *nodes;
    size_t count, capacity;
    size_t sealed; // the nodes that terms_seal has been through
    Term *table;   // finds a node by its contents
    size_t table_size;
    Term *stack;
    size_t height, stack_capacity;
    Derivative *derivatives; // [DERIVATIVE_SLOTS]; a newer one replaces an older
    uint32_t searches;
    MatchSearch paused; // the last that ran out of fuel, to go on with
    int depth;
    int64_t fuel;
    bool exhausted;
} Terms;

Terms terms_create(int64_t fuel);
Terms terms_copy(const Terms *terms);
void terms_free(Terms *terms);

// False once the terms are exhausted.
bool terms_spend(Terms *terms, size_t fuel);

// Work that may run out without exhausting the terms.
typedef struct {
    size_t count;
    int64_t reserve;
} Attempt;

// The terms are not exhausted. The attempt cannot touch `reserve` of their fuel.
Attempt terms_begin_attempt(Terms *terms, int64_t reserve);

// False if it ran out of fuel, or of half the room. The terms that it made are then gone.
bool terms_end_attempt(Terms *terms, Attempt attempt);

static inline bool term_is_nullable(const Terms *terms, Term term) {
    return terms->nodes[term].nullable;
}

Term term_bytes(Terms *terms, uint8_t first, uint8_t last);
Term term_text(Terms *terms, Str text);
Term term_then(Terms *terms, Term first, Term second);
Term term_or(Terms *terms, Term a, Term b);
Term term_repeat(Terms *terms, Term term, uint32_t least, uint32_t most);

static inline Term term_optional(Terms *terms, Term term) {
    return term_or(terms, term, TERM_EMPTY);
}

Term term_sequence(Terms *terms, const Term *parts, size_t count);
#define SEQUENCE(terms, ...)                                                                       \
    term_sequence(terms, (Term[]){__VA_ARGS__}, sizeof((Term[]){__VA_ARGS__}) / sizeof(Term))

// For many choices: note the `height`, push each, and then pop them all as one term.
void terms_push(Terms *terms, Term term);
Term terms_pop_choices(Terms *terms, size_t height);

// `others` is TERM_EMPTY or a result of this function.
Term term_any_order(Terms *terms, Term item, Term others);

// What these two and term_multiple make can lead into dead ends, until it has been through
// term_prune.
Term term_and(Terms *terms, Term a, Term b);
Term term_not(Terms *terms, Term term);

// Digits, perhaps with a point, that make a multiple of `divisor` once the point has been moved
// right by `places`. Those before them have left `remainder`. If they had the point, PAST_POINT is
// added to the places that are still to come.
Term term_multiple(Terms *terms, uint32_t divisor, uint32_t remainder, uint32_t places);

// `term` holds no recursion.
Term term_prune(Terms *terms, Term term);

// A rule's body must not be nullable, nor begin with the rule.
Term term_rule(Terms *terms);
void term_define(Terms *terms, Term rule, Term body);

// Whenever all rules are defined: closes the ways into those that match nothing or never end.
void terms_seal(Terms *terms);

// Matching

// Whether any string matches. `term` holds no recursion.
bool term_can_match(Terms *terms, Term term);

Term term_derive_anew(Terms *terms, Term term, uint8_t byte);

static inline Derivative *derivative_slot(const Terms *terms, Term term, uint8_t byte) {
    return &terms->derivatives[((term * 0x9E3779B1U >> 16) + byte) % DERIVATIVE_SLOTS];
}

// What may follow `byte`.
static inline Term term_derive(Terms *terms, Term term, uint8_t byte) {
    const Derivative *slot = derivative_slot(terms, term, byte);
    return slot->key == (term << 8 | byte) ? slot->result : term_derive_anew(terms, term, byte);
}

Term term_after(Terms *terms, Term term, Str text);

static inline bool term_matches(Terms *terms, Term term, Str text) {
    return term_is_nullable(terms, term_after(terms, term, text));
}
