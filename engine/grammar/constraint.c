#include "engine/grammar/constraint.h"

#include <assert.h>
#include <string.h>

#include "engine/base/account.h"
#include "engine/base/memory.h"
#include "engine/base/sizes.h"
#include "engine/types/limits.h"
#include "engine/types/request.h"

enum {
    MAX_FORM_BYTES = 1 << 20,
    MAX_FORCED_BYTES = 128,
    FORCING_FUEL = 1 << 13,
    FUEL_PER_MASK = 1 << 19, // a reply's income; what is not used adds up, to GRAMMAR_FUEL
};

// How far an answer has come.
typedef struct {
    Term state;
    Quotation quotation;
} Cursor;

struct Constraint {
    ConstraintPool *pool;
    Buffer key; // the spec and the salt
    Matcher matcher;
    bool has_prose; // whose quotations are free of the grammar, which never sees them
    Token tags[2];  // that open a call, and so may be quoted though they are special; or -1
    Cursor cursor;
    TokenList unread;                // of the answer, after `cursor`
    int64_t fuel;                    // that the reply has left
    size_t bytes;                    // that the pool counts for it
    uint64_t *masks[MAX_DRAFTS + 1]; // made when first needed
};

static void constraint_free(Constraint *constraint) {
    if (!constraint)
        return;
    buffer_free(&constraint->key);
    matcher_free(&constraint->matcher);
    token_list_free(&constraint->unread);
    for (int i = 0; i <= MAX_DRAFTS; i++)
        free(constraint->masks[i]);
    free(constraint);
}

void constraint_pool_free(ConstraintPool *pool) {
    for (int i = 0; i < IDLE_CONSTRAINTS; i++)
        constraint_free(pool->idle[i]);
    constraint_free(pool->original);
    lexicon_free(&pool->lexicon);
    pthread_mutex_destroy(&pool->original_lock);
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

static Constraint *create(ConstraintPool *pool, Str key, Matcher matcher) {
    Constraint *constraint = mem_alloc(1, sizeof *constraint);
    *constraint = (Constraint){.pool = pool, .matcher = matcher};
    buffer_append(&constraint->key, key);
    return constraint;
}

static Constraint *copy_original(ConstraintPool *pool, Str key) {
    pthread_mutex_lock(&pool->original_lock);
    const Constraint *original = pool->original;
    Constraint *copy = original && str_equal(buffer_str(&original->key), key)
                           ? create(pool, key, matcher_copy(&original->matcher))
                           : NULL;
    pthread_mutex_unlock(&pool->original_lock);
    return copy;
}

static Status find_first_mask(Matcher *matcher, Error *error) {
    AUTO_FREE uint64_t *mask = mem_alloc(matcher->lexicon->mask_words, sizeof *mask);
    matcher_fill_mask(matcher, matcher->start, mask);
    return matcher->terms.exhausted ? FAIL(error, STATUS_UNSUPPORTED, TOO_COMPLEX) : STATUS_OK;
}

static Status compile(ConstraintPool *pool, GrammarSpec spec, Str key, Constraint **constraint,
                      Error *error) {
    Matcher matcher;
    Status status = matcher_init(&matcher, &pool->lexicon, spec, error);
    if (status == STATUS_OK)
        status = find_first_mask(&matcher, error);
    // A grammar that was refused memory may lack parts, and must not be kept.
    if (status == STATUS_OK)
        status = mem_claim(0, error);
    if (status != STATUS_OK) {
        matcher_free(&matcher);
        return status;
    }
    *constraint = create(pool, key, matcher_copy(&matcher));
    Constraint *original = create(pool, key, matcher);
    pthread_mutex_lock(&pool->original_lock);
    Constraint *older = pool->original;
    pool->original = original;
    pthread_mutex_unlock(&pool->original_lock);
    constraint_free(older);
    return STATUS_OK;
}

static Token find_tag(const Tokenizer *tokenizer, const char *tag) {
    return tag ? tokenizer_find_added(tokenizer, str_from(tag)) : -1;
}

Status constraint_acquire(ConstraintPool *pool, const Tokenizer *tokenizer, GrammarSpec spec,
                          Str salt, Constraint **constraint, Error *error) {
    AUTO(buffer_free) Buffer key = {0};
    form_describe(spec.form, &key);
    if (key.size > MAX_FORM_BYTES)
        return FAIL(error, STATUS_UNSUPPORTED,
                    "the schema to enforce is larger than %d bytes; send a smaller one",
                    MAX_FORM_BYTES);
    calls_describe(spec, &key);
    buffer_append_byte(&key, '\n');
    buffer_append(&key, salt);
    Constraint *c = take_idle(pool, tokenizer, buffer_str(&key));
    c = c ? c : copy_original(pool, buffer_str(&key));
    if (!c)
        TRY(compile(pool, spec, buffer_str(&key), &c, error));
    c->has_prose =
        spec.chat && spec.chat->tools && !spec.chat->must_call && spec.form.kind == ANSWER_FREE;
    c->tags[0] = c->has_prose ? find_tag(tokenizer, spec.syntax->tags.open) : -1;
    c->tags[1] = c->has_prose ? find_tag(tokenizer, spec.syntax->other_tags.open) : -1;
    c->cursor = (Cursor){.state = c->matcher.start};
    c->unread.count = 0;
    c->fuel = GRAMMAR_FUEL;
    *constraint = c;
    if (count_bytes(c, pool->budget)) // the caller releases it even on failure
        return mem_claim(c->bytes + c->key.size, error);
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

void constraint_resume(Constraint *constraint, Quotation quotation) {
    if (constraint->has_prose)
        constraint->cursor.quotation = quotation;
}

void constraint_advance(Constraint *constraint, Token id) {
    token_list_push(&constraint->unread, id);
}

// Prose may end after any character, and a call only after its last. So the backticks in a call
// open no quotation.
static void follow_prose(Matcher *matcher, Cursor *cursor, Token id) {
    Terms *terms = &matcher->terms;
    const Tokenizer *tokenizer = matcher->lexicon->tokenizer;
    const Str bytes = tokenizer_bytes(tokenizer, id);
    if (tokenizer_is_special(tokenizer, id) && !quotation_is_open(&cursor->quotation))
        cursor->state = term_derive(terms, cursor->state, SPECIAL_MARK);
    for (size_t at = 0; at < bytes.size; at++) {
        const bool is_prose = term_is_nullable(terms, cursor->state);
        if (is_prose)
            quotation_add(&cursor->quotation, bytes.data[at]);
        if (is_prose && cursor->quotation.kind != QUOTE_NONE)
            continue;
        // The token that shows a quotation to be over was still free, and may be broken UTF-8.
        const Term next = term_derive(terms, cursor->state, bytes.data[at]);
        if (next != TERM_NONE || (uint8_t)bytes.data[at] < 0x80)
            cursor->state = next;
    }
}

static Cursor follow(Constraint *constraint, Cursor cursor, const Token *tokens, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (constraint->has_prose)
            follow_prose(&constraint->matcher, &cursor, tokens[i]);
        else
            cursor.state = matcher_advance(&constraint->matcher, cursor.state, tokens[i]);
    }
    return cursor;
}

static size_t fill_mask(Constraint *constraint, Cursor cursor, uint64_t *mask) {
    Matcher *matcher = &constraint->matcher;
    Terms *terms = &matcher->terms;
    if (!quotation_is_open(&cursor.quotation) || !term_is_nullable(terms, cursor.state))
        return matcher_fill_mask(matcher, cursor.state, mask);
    const Term text = term_repeat(terms, term_bytes(terms, 0, SPECIAL_MARK - 1), 0, UNBOUNDED);
    const size_t walk = matcher_fill_mask(matcher, text, mask);
    for (size_t i = 0; i < COUNT_OF(constraint->tags) && !terms->exhausted; i++)
        if (constraint->tags[i] >= 0)
            mask_add(mask, constraint->tags[i]);
    return walk;
}

uint64_t *constraint_mask(Constraint *constraint, int row, const Token *drafts, size_t draft_count,
                          const TokenList *stops, int64_t *budget) {
    assert(row <= MAX_DRAFTS);
    Matcher *matcher = &constraint->matcher;
    Terms *terms = &matcher->terms;
    const size_t words = matcher->lexicon->mask_words;
    if (*budget <= 0)
        return NULL;
    if (!constraint->masks[row])
        constraint->masks[row] = mem_alloc(words, sizeof(uint64_t));
    uint64_t *mask = constraint->masks[row];
    terms->exhausted |= !count_bytes(constraint, 2 * constraint->pool->budget);
    if (terms->exhausted)
        return memset(mask, 0, words * sizeof *mask);

    const int64_t lent = terms->fuel = MIN(*budget, constraint->fuel);
    Cursor cursor =
        follow(constraint, constraint->cursor, constraint->unread.ids, constraint->unread.count);
    if (!terms->exhausted) {
        constraint->cursor = cursor;
        constraint->unread.count = 0;
    }
    cursor = follow(constraint, cursor, drafts, draft_count);
    const size_t walk = fill_mask(constraint, cursor, mask);
    const int64_t spent = lent - MAX(terms->fuel, 0);
    *budget -= spent + (int64_t)walk;
    constraint->fuel -= spent;
    if (terms->exhausted && terms->fuel < 0 && constraint->fuel > 0) {
        terms->exhausted = false;
        return NULL;
    }
    constraint->fuel = MIN(constraint->fuel + FUEL_PER_MASK, GRAMMAR_FUEL);
    const bool may_end = !terms->exhausted && term_is_nullable(terms, cursor.state);
    for (size_t i = 0; i < stops->count && may_end; i++)
        if ((size_t)stops->ids[i] < 64 * words)
            mask_add(mask, stops->ids[i]);
    return mask;
}

bool constraint_mask_has(const Constraint *constraint, int row, Token id) {
    return (size_t)id < 64 * constraint->matcher.lexicon->mask_words &&
           constraint->masks[row][id / 64] >> id % 64 & 1;
}

// The only byte that may follow the state, or -1.
static int forced_byte(Terms *terms, Term state) {
    int found = -1;
    for (int byte = 0; byte <= UINT8_MAX && !term_is_nullable(terms, state); byte++) {
        if (!(terms->nodes[state].firsts >> byte / 4 & 1) ||
            term_derive(terms, state, byte) == TERM_NONE)
            continue;
        if (found >= 0)
            return -1;
        found = byte;
    }
    return terms->exhausted ? -1 : found;
}

// It has fuel of its own, so a reply has no less for having drafts.
void constraint_forced_tokens(Constraint *constraint, TokenList *tokens) {
    Terms *terms = &constraint->matcher.terms;
    if (terms->exhausted)
        return;
    terms->fuel = FORCING_FUEL;
    char text[MAX_FORCED_BYTES];
    size_t size = 0;
    Term state = constraint->cursor.state;
    for (int byte; size < sizeof text && (byte = forced_byte(terms, state)) >= 0;) {
        if (byte != SPECIAL_MARK)
            text[size++] = (char)byte;
        state = term_derive(terms, state, byte);
    }
    terms->exhausted &= terms->fuel >= 0;
    Error ignored; // text that begins or ends inside a character gives no tokens
    if (size > 0)
        (void)tokenizer_encode(constraint->matcher.lexicon->tokenizer, (Str){text, size},
                               (EncodeOptions){0}, tokens, &ignored);
}

bool constraint_allows(Constraint *constraint, Str answer) {
    Terms *terms = &constraint->matcher.terms;
    terms->fuel = GRAMMAR_FUEL;
    return term_matches(terms, constraint->matcher.start, answer) && !terms->exhausted;
}

bool constraint_is_stuck(const Constraint *constraint, int row) {
    for (size_t i = 0; i < constraint->matcher.lexicon->mask_words; i++)
        if (constraint->masks[row][i])
            return false;
    return true;
}
