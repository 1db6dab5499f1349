// An input is a letter that says what follows: s a schema, r a regex as a JSON string, t tools that
// must be called, or a tools that may be. If it compiles, a random reply to it never meets a dead
// end, its masks hold just the tokens that can be taken, and what a schema lets end is JSON.
#include "engine/base/random.h"
#include "engine/base/sizes.h"
#include "engine/base/utf8.h"
#include "engine/grammar/matcher.h"
#include "tests/fuzz/fuzz.h"
#include "tests/text/json_chat.h"

enum {
    STEPS = 40, // too few to nest deeper than the parser allows
    STEPS_PER_CHECK = 8,
};

static Tokenizer *tokenizer;
static Lexicon lexicon;

static void close_lexicon(void) {
    lexicon_free(&lexicon);
    tokenizer_close(&tokenizer);
}

static bool has(const uint64_t *mask, Token id) {
    return mask[id / 64] >> id % 64 & 1;
}

static void require_json(Str text) {
    Json *value = NULL;
    REQUIRE(utf8_is_valid(text) && json_parse(text, &value, &(Error){{0}}) == STATUS_OK);
    json_free(&value);
}

static void walk(Matcher *matcher, GrammarSpec spec, Random random) {
    const Terms *terms = &matcher->terms;
    uint64_t *mask = mem_alloc(lexicon.mask_words, sizeof *mask);
    Buffer text = {0};
    Term state = matcher->start;
    for (int step = 0; step < STEPS; step++) {
        matcher_fill_mask(matcher, state, mask);
        Token chosen = -1;
        for (Token id = 0, allowed = 0; id < tokenizer_size(tokenizer); id++) {
            if (step % STEPS_PER_CHECK == 2)
                REQUIRE(has(mask, id) == (matcher_advance(matcher, state, id) != TERM_NONE) ||
                        terms->exhausted);
            chosen = has(mask, id) && random_below(&random, ++allowed) == 0 ? id : chosen;
        }
        if (terms->exhausted)
            break;
        if (term_is_nullable(terms, state) && spec.form.kind == ANSWER_SCHEMA)
            require_json(buffer_str(&text));
        // A value in a call may demand one of the call's own tags, and be stopped short of it.
        REQUIRE(chosen >= 0 || term_is_nullable(terms, state) || spec.chat);
        if (chosen < 0)
            break;
        buffer_append(&text, tokenizer_bytes(tokenizer, chosen));
        state = matcher_advance(matcher, state, chosen);
        REQUIRE(state != TERM_NONE || terms->exhausted);
    }
    buffer_free(&text);
    free(mask);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error error;
    if (!tokenizer) {
        REQUIRE(tokenizer_open("tests/fixtures/miniature", &tokenizer, &error) == STATUS_OK);
        lexicon = lexicon_create(tokenizer);
        atexit(close_lexicon);
    }
    Json *value = NULL;
    if (size == 0 ||
        json_parse((Str){(const char *)data + 1, size - 1}, &value, &error) != STATUS_OK)
        return 0;
    static const char *const syntaxes[] = {"qwen3_coder", "hermes", "granite"};
    const ChatParams params = {.tools = tools_from_json(value), .must_call = data[0] == 't'};
    const GrammarSpec spec =
        data[0] == 't' || data[0] == 'a'
            ? (GrammarSpec){.chat = &params,
                            .syntax = tool_syntax_named(syntaxes[size % COUNT_OF(syntaxes)])}
            : (GrammarSpec){
                  .form = {data[0] == 'r' ? ANSWER_REGEX : ANSWER_SCHEMA, .value = value}};
    Matcher matcher;
    if (matcher_init(&matcher, &lexicon, spec, &error) == STATUS_OK)
        walk(&matcher, spec, (Random){size});
    matcher_free(&matcher);
    json_free(&value);
    return 0;
}
