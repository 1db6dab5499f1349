// follow FOLDER CASES.json, for test_grammar.py. A case holds "texts", and a "schema", a "regex",
// or "tools" that must be called. For each case it prints a line: the error, or a digit for each
// text, which is 1 if the masks allow its tokens one by one and then allow it to end.
//
// Some masks are also compared with what trying every token gives.
#include <stdio.h>

#include "engine/base/log.h"
#include "engine/grammar/constraint.h"

enum {
    TRIALS_PER_STEP = 20000 // on average, so that a large vocabulary has fewer masks compared
};

static bool has(const uint64_t *mask, Token id) {
    return mask[id / 64] >> id % 64 & 1;
}

static void compare_mask(Matcher *matcher, Term state, const uint64_t *mask) {
    for (Token id = 0; id < tokenizer_size(matcher->lexicon->tokenizer); id++) {
        if (has(mask, id) != (matcher_advance(matcher, state, id) != TERM_NONE)) {
            log_error("a mask is wrong about token %d", id);
            exit(EXIT_FAILURE);
        }
    }
}

static bool accepts(Matcher *matcher, TokenList tokens) {
    static int trials;
    uint64_t *mask = mem_alloc(matcher->lexicon->mask_words, sizeof *mask);
    Term state = matcher->start;
    for (size_t i = 0; i < tokens.count && state != TERM_NONE; i++) {
        matcher_fill_mask(matcher, state, mask);
        if ((trials += TRIALS_PER_STEP) >= tokenizer_size(matcher->lexicon->tokenizer)) {
            compare_mask(matcher, state, mask);
            trials = 0;
        }
        state =
            has(mask, tokens.ids[i]) ? matcher_advance(matcher, state, tokens.ids[i]) : TERM_NONE;
    }
    free(mask);
    return term_is_nullable(&matcher->terms, state);
}

static void answer(const Lexicon *lexicon, const Json *item) {
    const ChatRules rules = {.tools = json_get(item, "tools"), .must_call = true};
    Demand demand = {.chat = &rules};
    if (json_get(item, "schema"))
        demand.form = (AnswerForm){ANSWER_SCHEMA, json_get(item, "schema")};
    if (json_get(item, "regex"))
        demand.form = (AnswerForm){ANSWER_REGEX, json_get(item, "regex")};
    Matcher matcher;
    Error error;
    Status status = matcher_init(&matcher, lexicon, demand, &error);
    for (const Json *text = json_first(json_get(item, "texts")); text && status == STATUS_OK;
         text = json_next(text)) {
        TokenList tokens = {0};
        status = tokenizer_encode(lexicon->tokenizer, json_string(text), (EncodeOptions){0},
                                  &tokens, &error);
        putchar('0' + accepts(&matcher, tokens));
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
    Lexicon lexicon = lexicon_create(tokenizer);
    JSON_FOR_EACH (item, cases)
        answer(&lexicon, item);
    lexicon_free(&lexicon);
    json_free(&cases);
    tokenizer_close(&tokenizer);
    return EXIT_SUCCESS;
}
