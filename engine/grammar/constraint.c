#include "engine/grammar/constraint.h"

#include <assert.h>

#include "engine/engine.h"

enum {
    MAX_DEMAND_BYTES = 1 << 20
};

struct Constraint {
    ConstraintPool *pool;
    Buffer key; // the demand and the salt
    Matcher matcher;
    Term state;
    size_t bytes;                    // that the pool counts for it
    uint64_t *masks[MAX_DRAFTS + 1]; // made when first needed
};

static void constraint_free(Constraint *constraint) {
    if (!constraint)
        return;
    buffer_free(&constraint->key);
    matcher_free(&constraint->matcher);
    for (int i = 0; i <= MAX_DRAFTS; i++)
        free(constraint->masks[i]);
    free(constraint);
}

void constraint_pool_free(ConstraintPool *pool) {
    for (int i = 0; i < IDLE_CONSTRAINTS; i++)
        constraint_free(pool->idle[i]);
    lexicon_free(&pool->lexicon);
    pthread_mutex_destroy(&pool->lock);
}

// Counts what the constraint has grown by. False if that leaves the pool above `limit`.
static bool count_bytes(Constraint *constraint, size_t limit) {
    const size_t growth = matcher_bytes(&constraint->matcher) - constraint->bytes;
    constraint->bytes += growth;
    return growth == 0 || atomic_fetch_add(&constraint->pool->bytes, growth) + growth <= limit;
}

static Constraint *take_idle(ConstraintPool *pool, const Tokenizer *tokenizer, Str key) {
    Constraint *found = NULL;
    pthread_mutex_lock(&pool->lock);
    if (!pool->lexicon.tokenizer)
        pool->lexicon = lexicon_create(tokenizer);
    for (int i = 0; i < IDLE_CONSTRAINTS && !found; i++) {
        if (pool->idle[i] && str_equal(buffer_str(&pool->idle[i]->key), key)) {
            found = pool->idle[i];
            pool->idle[i] = NULL;
        }
    }
    pthread_mutex_unlock(&pool->lock);
    return found;
}

Status constraint_acquire(ConstraintPool *pool, const Tokenizer *tokenizer, Demand demand, Str salt,
                          Constraint **constraint, Error *error) {
    Buffer key = {0};
    demand_describe(demand, &key);
    if (key.size > MAX_DEMAND_BYTES) {
        buffer_free(&key);
        return FAIL(error, STATUS_UNSUPPORTED,
                    "the schemas to enforce are larger than %d bytes; send smaller ones",
                    MAX_DEMAND_BYTES);
    }
    buffer_append_byte(&key, '\n');
    buffer_append(&key, salt);
    Constraint *c = take_idle(pool, tokenizer, buffer_str(&key));
    if (c) {
        buffer_free(&key);
    } else {
        c = mem_alloc(1, sizeof *c);
        *c = (Constraint){.pool = pool, .key = key};
        const Status status = matcher_init(&c->matcher, &pool->lexicon, demand, error);
        if (status != STATUS_OK) {
            constraint_free(c);
            return status;
        }
    }
    c->state = c->matcher.start;
    c->matcher.terms.fuel = GRAMMAR_FUEL;
    *constraint = c;
    if (count_bytes(c, pool->budget))
        return STATUS_OK;
    constraint_release(constraint);
    return FAIL(error, STATUS_BUSY,
                "the grammars of the replies in progress fill their %zu MiB; try again later, or "
                "with a smaller n or schema",
                pool->budget >> 20);
}

void constraint_release(Constraint **constraint) {
    Constraint *spare = *constraint;
    if (!spare)
        return;
    *constraint = NULL;
    spare->pool->bytes -= spare->bytes;
    spare->bytes = 0;
    if (!spare->matcher.terms.exhausted && spare->matcher.terms.count < MAX_TERMS / 4) {
        ConstraintPool *pool = spare->pool;
        pthread_mutex_lock(&pool->lock);
        for (int i = 0; i < IDLE_CONSTRAINTS && spare; i++) {
            Constraint *older = pool->idle[i];
            pool->idle[i] = spare;
            spare = older;
        }
        pthread_mutex_unlock(&pool->lock);
    }
    constraint_free(spare);
}

void constraint_advance(Constraint *constraint, Token id) {
    constraint->state = matcher_advance(&constraint->matcher, constraint->state, id);
}

uint64_t *constraint_mask(Constraint *constraint, int row, const Token *drafts, size_t draft_count,
                          const TokenList *stops) {
    assert(row <= MAX_DRAFTS);
    Matcher *matcher = &constraint->matcher;
    Term state = constraint->state;
    for (size_t i = 0; i < draft_count; i++)
        state = matcher_advance(matcher, state, drafts[i]);
    const size_t words = matcher->lexicon->mask_words;
    if (!constraint->masks[row])
        constraint->masks[row] = mem_alloc(words, sizeof(uint64_t));
    uint64_t *mask = constraint->masks[row];
    matcher->terms.exhausted |= !count_bytes(constraint, 2 * constraint->pool->budget);
    matcher_fill_mask(matcher, state, mask);
    for (size_t i = 0; i < stops->count && term_is_nullable(&matcher->terms, state); i++)
        if ((size_t)stops->ids[i] < 64 * words)
            mask_add(mask, stops->ids[i]);
    return mask;
}

bool constraint_is_stuck(Constraint *constraint, const TokenList *stops) {
    const uint64_t *mask = constraint_mask(constraint, 0, NULL, 0, stops);
    for (size_t i = 0; i < constraint->matcher.lexicon->mask_words; i++)
        if (mask[i])
            return false;
    return true;
}
