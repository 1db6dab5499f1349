// Keeps one reply within its grammar. Where that allows any text before the calls, what stands in a
// quotation is free, so that a quoted tag begins no call.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "engine/grammar/matcher.h"
#include "engine/text/reply/quotation.h"

typedef struct Constraint Constraint;

enum {
    IDLE_CONSTRAINTS = 8,
    STEP_FUEL = 1 << 19, // for all the masks of one step
};

// Makes an engine's constraints, on any thread. It keeps the last few that were released, with all
// that they have learnt, since a client sends the same schema again and again.
typedef struct {
    pthread_mutex_t lock;
    Lexicon lexicon;                    // made when first needed
    Constraint *idle[IDLE_CONSTRAINTS]; // the newest first; some may be NULL

    pthread_mutex_t original_lock;
    Constraint *original; // the last to be compiled, unused: a request's other choices copy it

    // Of the constraints in use. Past the budget none is handed out, and past twice that, one that
    // grows is stuck.
    atomic_size_t bytes;
    size_t budget;
} ConstraintPool;

#define CONSTRAINT_POOL_INITIALIZER                                                                \
    ((ConstraintPool){.lock = PTHREAD_MUTEX_INITIALIZER,                                           \
                      .original_lock = PTHREAD_MUTEX_INITIALIZER,                                  \
                      .budget = 1 << 30})

// Every constraint must have been released.
void constraint_pool_free(ConstraintPool *pool);

// It also finds the first mask, so that no step has to.
// `tokenizer` is the same in every call. Only requests with the same `salt` share what was learnt.
Status constraint_acquire(ConstraintPool *pool, const Tokenizer *tokenizer, GrammarSpec spec,
                          Str salt, Constraint **constraint, Error *error);
void constraint_release(Constraint **constraint);

// Before the first token, if the answer begins in a quotation.
void constraint_resume(Constraint *constraint, Quotation quotation);

// Takes in the answer's next token. The work is left to the next mask.
void constraint_advance(Constraint *constraint, Token id);

// The tokens that may come after the answer so far and then `drafts`: a bit for each, `stops`
// among them if the answer may end there. It is empty if the drafts break the grammar. The mask is
// valid until the next call for the same `row`, which is at most MAX_DRAFTS.
//
// The work is taken from `*budget`, which one walk of the vocabulary may overdraw. NULL if that
// has run out first: ask again with a new one, and what was learnt is not lost.
uint64_t *constraint_mask(Constraint *constraint, int row, const Token *drafts, size_t draft_count,
                          const TokenList *stops, int64_t *budget);

// Whether the row's last mask allows the token.
bool constraint_mask_has(const Constraint *constraint, int row, Token id);

// Appends the tokens of the text that the grammar forces next, as the tokenizer would spell it. The
// mask of row 0 must be up to date.
void constraint_forced_tokens(Constraint *constraint, TokenList *tokens);

// Whether the grammar allows this as a whole answer. For when no more masks will be asked for.
bool constraint_allows(Constraint *constraint, Str answer);

// Whether the row's last mask is empty: the vocabulary cannot spell what is due, or the grammar has
// taken more work or memory than a reply may use.
bool constraint_is_stuck(const Constraint *constraint, int row);
