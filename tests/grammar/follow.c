// follow FOLDER CASES.json, for test_grammar.py. A case holds "texts", and a "schema", a "regex",
// or "tools" that must be called, unless it is "auto", in a "syntax" and perhaps a "single" time.
// For each case it prints a line: the error, or a digit for each text, which is 1 if the masks
// allow its tokens one by one and then allow it to end.
//
// A mask gets a step's fuel at a time, or with "stingy" 1, 2, 4 and so on. Some are compared with
// what trying every token gives, in a matcher that never runs out.
#include <stdio.h>

#include "engine/base/log.h"
#include "engine/base/sizes.h"
#include "engine/grammar/constraint.h"
#include "tests/text/json_chat.h"

enum {
    TRIALS_PER_STEP = 20000 // on average, so that a large vocabulary has fewer masks compared
};

static bool has(const uint64_t *mask, Token id) {
    return mask[id / 64] >> id % 64 & 1;
}

static void compare_mask(Matcher *matcher, Term state, const uint64_t *mask) {
    matcher->terms.fuel = INT64_MAX;
    for (Token id = 0; id < tokenizer_size(matcher->lexicon->tokenizer); id++) {
        if (has(mask, id) != (matcher_advance(matcher, state, id) != TERM_NONE)) {
            log_error("a mask is wrong about token %d", id);
            exit(EXIT_FAILURE);
        }
    }
}

static const uint64_t *await_mask(Constraint *constraint, const TokenList *stops, bool is_stingy) {
    const uint64_t *mask = NULL;
    for (int64_t fuel = is_stingy ? 1 : STEP_FUEL; !mask; fuel = MIN(2 * fuel, STEP_FUEL))
        mask = constraint_mask(constraint, 0, NULL, 0, stops, &(int64_t){fuel});
    return mask;
}

static bool accepts(Constraint *constraint, Matcher *matcher, TokenList tokens, bool is_stingy) {
    static int trials;
    const Tokenizer *tokenizer = matcher->lexicon->tokenizer;
    Term state = matcher->start;
    for (size_t i = 0; i < tokens.count; i++) {
        const uint64_t *mask = await_mask(constraint, &(TokenList){0}, is_stingy);
        if ((trials += TRIALS_PER_STEP) >= tokenizer_size(tokenizer)) {
            compare_mask(matcher, state, mask);
            trials = 0;
        }
        if (!has(mask, tokens.ids[i]))
            return false;
        constraint_advance(constraint, tokens.ids[i]);
        state = matcher_advance(matcher, state, tokens.ids[i]);
    }
    Token end = tokenizer_find_added(tokenizer, STR("<|im_end|>"));
    return has(await_mask(constraint, &(TokenList){.ids = &end, .count = 1}, is_stingy), end);
}

static void answer(ConstraintPool *pool, const Json *item) {
    const Lexicon *lexicon = &pool->lexicon;
    const ChatParams params = {.tools = tools_from_json(json_get(item, "tools")),
                               .must_call = !json_is_true(json_get(item, "auto")),
                               .single_call = json_is_true(json_get(item, "single"))};
    const Json *syntax = json_get(item, "syntax");
    GrammarSpec spec = {.chat = &params,
                        .syntax =
                            tool_syntax_named(syntax ? json_string(syntax).data : "qwen3_coder")};
    if (json_get(item, "schema"))
        spec.form = (AnswerForm){ANSWER_SCHEMA, .value = json_get(item, "schema")};
    if (json_get(item, "regex"))
        spec.form = (AnswerForm){ANSWER_REGEX, .value = json_get(item, "regex")};
    Matcher matcher;
    Error error;
    Status status = matcher_init(&matcher, lexicon, spec, &error);
    for (const Json *text = json_first(json_get(item, "texts")); text && status == STATUS_OK;
         text = json_next(text)) {
        TokenList tokens = {0};
        status = tokenizer_encode(lexicon->tokenizer, json_string(text), (EncodeOptions){0},
                                  &tokens, &error);
        Constraint *constraint = NULL;
        if (status == STATUS_OK)
            status =
                constraint_acquire(pool, lexicon->tokenizer, spec, STR(""), &constraint, &error);
        if (status == STATUS_OK)
            putchar('0' +
                    accepts(constraint, &matcher, tokens, json_is_true(json_get(item, "stingy"))));
        constraint_release(&constraint);
        token_list_free(&tokens);
    }
    puts(status == STATUS_OK ? "" : error.message);
    matcher_free(&matcher);
}

int main(int argc, char **argv) {
    Error error = {"usage: follow FOLDER CASES.json"};
    Tokenizer *tokenizer;
    Json *cases;
    if (argc != 3 || tokenizer_open(argv[1], &tokenizer, &error) != STATUS_OK ||
        json_parse_file(argv[2], &cases, &error) != STATUS_OK) {
        log_error("%s", error.message);
        return EXIT_FAILURE;
    }
    ConstraintPool pool = CONSTRAINT_POOL_INITIALIZER;
    pool.lexicon = lexicon_create(tokenizer);
    JSON_FOR_EACH (item, cases)
        answer(&pool, item);
    constraint_pool_free(&pool);
    json_free(&cases);
    tokenizer_close(&tokenizer);
    return EXIT_SUCCESS;
}
