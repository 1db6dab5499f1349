#include "engine/grammar/matcher.h"

#include <string.h>

#include "engine/grammar/pattern.h"

enum {
    MAX_PAIRS = 96,
    LOOKUPS_PER_FUEL = 16, // of derivatives that are cached
    WORTH_KEEPING = 128,   // in fuel
};

Status matcher_init(Matcher *matcher, const Lexicon *lexicon, GrammarSpec spec, Error *error) {
    *matcher = (Matcher){.lexicon = lexicon, .terms = terms_create(GRAMMAR_FUEL)};
    matcher->draft = mem_alloc(lexicon->mask_words, sizeof *matcher->draft);
    Terms *terms = &matcher->terms;
    matcher->plain_character = pattern_term(terms, SPELL_RAW, PLAIN_CHARACTER);
    matcher->plain_text = term_repeat(terms, matcher->plain_character, 0, UNBOUNDED);
    TRY(grammar_compile(terms, spec, &matcher->start, error));
    terms->fuel = GRAMMAR_FUEL;
    return STATUS_OK;
}

Matcher matcher_copy(const Matcher *matcher) {
    Matcher copy = *matcher;
    copy.terms = terms_copy(&matcher->terms);
    copy.draft = mem_copy(matcher->draft, matcher->lexicon->mask_words, sizeof *copy.draft);
    for (size_t i = 0; i < MIN(matcher->masks_kept, KEPT_MASKS); i++)
        copy.kept_masks[i] =
            mem_copy(matcher->kept_masks[i], matcher->lexicon->mask_words, sizeof(uint64_t));
    return copy;
}

void matcher_free(Matcher *matcher) {
    terms_free(&matcher->terms);
    free(matcher->draft);
    for (size_t i = 0; i < KEPT_MASKS; i++)
        free(matcher->kept_masks[i]);
}

size_t matcher_bytes(const Matcher *matcher) {
    const Terms *terms = &matcher->terms;
    return terms->capacity * sizeof(TermNode) + terms->table_size * sizeof(Term) +
           DERIVATIVE_SLOTS * sizeof(Derivative) +
           (1 + MIN(matcher->masks_kept, KEPT_MASKS)) * matcher->lexicon->mask_words *
               sizeof(uint64_t);
}

Term matcher_advance(Matcher *matcher, Term state, Token id) {
    const Tokenizer *tokenizer = matcher->lexicon->tokenizer;
    if (!lexicon_has(tokenizer, id))
        return TERM_NONE;
    if (tokenizer_is_special(tokenizer, id))
        state = term_derive(&matcher->terms, state, SPECIAL_MARK);
    return term_after(&matcher->terms, state, tokenizer_bytes(tokenizer, id));
}

// Whether each of `texts` begins a match of `state`, or with `whole` is one. It follows the two
// side by side, and gives up if they do not soon repeat themselves.
static bool covers(Terms *terms, Term state, Term texts, bool whole) {
    struct {
        Term state, texts;
    } pairs[MAX_PAIRS] = {{state, texts}};
    for (int at = 0, count = 1; at < count; at++) {
        if (!terms_spend(terms, 256 / LOOKUPS_PER_FUEL))
            return false;
        if (whole && term_is_nullable(terms, pairs[at].texts) &&
            !term_is_nullable(terms, pairs[at].state))
            return false;
        for (int byte = 0; byte < 256; byte++) {
            if ((texts = term_derive(terms, pairs[at].texts, byte)) == TERM_NONE)
                continue;
            if ((state = term_derive(terms, pairs[at].state, byte)) == TERM_NONE)
                return false;
            int known = count;
            while (known > 0 &&
                   (pairs[known - 1].state != state || pairs[known - 1].texts != texts))
                known--;
            if (known > 0)
                continue;
            if (count == MAX_PAIRS)
                return false;
            pairs[count].state = state;
            pairs[count++].texts = texts;
        }
    }
    return true;
}

static bool may_begin_plainly(Matcher *matcher, Term term) {
    Terms *terms = &matcher->terms;
    for (int byte = 0; byte < 256; byte++)
        if (term_derive(terms, term, byte) != TERM_NONE &&
            term_derive(terms, matcher->plain_character, byte) != TERM_NONE)
            return true;
    return false;
}

// What is left of a string of bounded length.
typedef struct {
    uint32_t characters; // any plain ones, and then no more; 0 if the state is in no such string
    Term canonical;      // has the same mask, and is the same all along a long string
} BoundedString;

static BoundedString find_bounded_string(Matcher *matcher, Term state) {
    Terms *terms = &matcher->terms;
    const TermNode node = terms->nodes[state];
    BoundedString bounded = {0};
    if (node.kind == NODE_REPEAT && node.c != UNBOUNDED &&
        covers(terms, node.a, matcher->plain_character, true)) {
        const uint32_t far = LONGEST_TOKEN + 1;
        bounded =
            (BoundedString){node.c, term_repeat(terms, node.a, MIN(node.b, far), MIN(node.c, far))};
    } else if (node.kind == NODE_THEN || node.kind == NODE_PRUNED) {
        bounded = find_bounded_string(matcher, node.a);
        if (node.kind == NODE_PRUNED)
            bounded.canonical = term_prune(terms, bounded.canonical);
        else if (bounded.characters > 0 && !may_begin_plainly(matcher, node.b))
            bounded.canonical = term_then(terms, bounded.canonical, node.b);
        else
            bounded.characters = 0;
    } else if (node.kind == NODE_OR && node.b == TERM_EMPTY) {
        bounded = find_bounded_string(matcher, node.a);
        bounded.canonical = term_optional(terms, bounded.canonical);
    } else if (node.kind == NODE_AND) {
        bounded = find_bounded_string(matcher, node.a);
        const Term other = bounded.characters > 0 ? node.b : node.a;
        bounded = bounded.characters > 0 ? bounded : find_bounded_string(matcher, node.b);
        if (bounded.characters > 0 && covers(terms, other, matcher->plain_text, true))
            bounded.canonical = term_and(terms, bounded.canonical, other);
        else
            bounded.characters = 0;
    }
    return bounded;
}

static const uint64_t *find_kept(const Matcher *matcher, Term state) {
    for (size_t i = 0; i < KEPT_MASKS; i++)
        if (matcher->kept_states[i] == state)
            return matcher->kept_masks[i];
    return NULL;
}

// Gives the number of nodes tried.
static size_t compute_mask(Matcher *matcher, Term state, uint32_t characters, uint64_t *mask) {
    const Lexicon *lexicon = matcher->lexicon;
    Terms *terms = &matcher->terms;
    if (!matcher->is_paused || matcher->other_walk.states[0] != state) {
        if (characters == 0 && covers(terms, state, matcher->plain_text, false))
            characters = UNBOUNDED;
        if (terms->exhausted)
            return 0;
        memcpy(matcher->draft,
               lexicon->plain_masks + MIN(characters, lexicon->longest_plain) * lexicon->mask_words,
               lexicon->mask_words * sizeof *mask);
        matcher->other_walk = matcher->plain_walk = (TrieWalk){.states = {state}};
        matcher->plain_walk.at = characters == 0 ? 0 : lexicon->plain.count;
    }
    size_t tried = trie_add_allowed(&lexicon->other, terms, &matcher->other_walk, matcher->draft);
    tried += trie_add_allowed(&lexicon->plain, terms, &matcher->plain_walk, matcher->draft);
    matcher->is_paused = terms->exhausted;
    memcpy(mask, matcher->draft, lexicon->mask_words * sizeof *mask);
    return tried;
}

size_t matcher_fill_mask(Matcher *matcher, Term state, uint64_t *mask) {
    Terms *terms = &matcher->terms;
    const size_t words = matcher->lexicon->mask_words;
    const uint64_t *kept = find_kept(matcher, state);
    const BoundedString bounded = kept ? (BoundedString){0} : find_bounded_string(matcher, state);
    if (bounded.characters > 0) {
        state = bounded.canonical;
        kept = find_kept(matcher, state);
    }
    const int64_t fuel = terms->fuel;
    const bool was_paused = matcher->is_paused;
    const size_t walk =
        kept ? 0 : compute_mask(matcher, state, bounded.characters, mask) / LOOKUPS_PER_FUEL;
    if (terms->exhausted) {
        memset(mask, 0, words * sizeof *mask);
    } else if (kept) {
        memcpy(mask, kept, words * sizeof *mask);
    } else if (was_paused || walk >= WORTH_KEEPING || fuel - terms->fuel >= 16 * WORTH_KEEPING) {
        const size_t slot = matcher->masks_kept++ % KEPT_MASKS;
        free(matcher->kept_masks[slot]);
        matcher->kept_states[slot] = state;
        matcher->kept_masks[slot] = mem_copy(mask, words, sizeof *mask);
    }
    return walk;
}
