// What test_tokenizer.py cannot ask the `tokenizers` library: plain ranges, bad input, refusals.
#include "engine/text/tokenizer/tokenizer.h"

#include <pthread.h>
#include <stdio.h>

#include "engine/base/json.h"
#include "engine/base/sizes.h"
#include "tests/folder.h"

// JSON in this file is written with ' for ".
static const char BASE[] =
    "{'model': {'type': 'BPE', 'merges': ['a b', ['<', 's'], '<s >'],"
    "           'vocab': {'a': 0, 'b': 1, 'ab': 2, 'Ġ': 3, '<': 4, 's': 5, '>': 6, '<s': 7,"
    "                     '<s>': 8, 'ï': 9, '¿': 10, '½': 11, 'a b': 12}},"
    " 'added_tokens': [{'id': 8, 'content': '<s>', 'special': true},"
    "                  {'id': 13, 'content': '<b>', 'normalized': false},"
    "                  {'id': 15, 'content': '<s>a', 'special': true}],"
    " 'pre_tokenizer': {'type': 'ByteLevel', 'use_regex': false}}";

enum {
    A = 0,
    B = 1,
    AB = 2,
    SPACE = 3,
    OPEN = 4,
    CLOSE = 6,
    OPEN_S = 7,
    SPECIAL = 8,
    ORDINARY = 13,
    UNUSED = 14,
    LONGER_SPECIAL = 15,
};
#define REPLACEMENT 9, 10, 11

#define SPLIT(options)                                                                             \
    "{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'Split', " options "},"     \
    "{'type': 'ByteLevel', 'use_regex': false}]}}"
#define PATTERN(regex) SPLIT("'behavior': 'Isolated', 'pattern': {'Regex': '" regex "'}")
#define TEMPLATE(single, ids)                                                                      \
    "{'post_processor': {'type': 'TemplateProcessing', 'single': " single ","                      \
    "'special_tokens': {'x': {'ids': " ids "}}}}"
#define X_THEN_TEXT "[{'SpecialToken': {'id': 'x'}}, {'Sequence': {'id': 'A'}}]"
#define ADDED(fields) "{'added_tokens': [{" fields "}]}"
#define NORMALIZED_TOKENS                                                                          \
    "{'normalizer': {'type': 'NFC'}, 'added_tokens': [{'id': 13, 'content': '<b>'},"               \
    "{'id': 8, 'content': '<s>', 'special': true, 'normalized': true}]}"

static Json *parse(const char *quoted) {
    char *text = mem_format("%s", quoted);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    Json *json;
    assert_ok(json_parse(str_from(text), &json, &error));
    free(text);
    return json;
}

// Frees `json`, and returns the path.
static void save(Json *json, const char *folder, const char *name) {
    Buffer text = {0};
    json_write(&text, json);
    folder_write(folder, name, text.data);
    buffer_free(&text);
    json_free(&json);
}

// Opens BASE with `patch` merged into it.
static Status open_patched(const char *patch, const char *config, Tokenizer **tokenizer,
                           Error *problem) {
    char *folder = folder_create();
    Json *file = parse(BASE), *changes = parse(patch);
    assert_ok(json_merge(file, changes, &error));
    json_free(&changes);
    save(file, folder, "tokenizer.json");
    if (config)
        save(parse(config), folder, "tokenizer_config.json");
    const Status status = tokenizer_open(folder, tokenizer, problem);
    folder_remove(folder);
    return status;
}

static Tokenizer *must_open(const char *patch, const char *config) {
    Tokenizer *tokenizer;
    assert_ok(open_patched(patch, config, &tokenizer, &error));
    return tokenizer;
}

static void check_ids(const Tokenizer *tokenizer, const char *text, EncodeOptions options,
                      const Token *expected, size_t size) {
    TokenList tokens = {0};
    assert_ok(tokenizer_encode(tokenizer, str_from(text), options, &tokens, &error));
    assert_int_equal(tokens.count * sizeof(Token), size);
    assert_memory_equal(tokens.ids, expected, size);
    token_list_free(&tokens);
}

#define assert_ids(tokenizer, text, options, ...)                                                  \
    check_ids(tokenizer, text, options, (Token[]){__VA_ARGS__}, sizeof((Token[]){__VA_ARGS__}))
#define DEFAULTS ((EncodeOptions){0})
#define PLAIN(...)                                                                                 \
    ((EncodeOptions){.plain = (PlainRange[]){__VA_ARGS__},                                         \
                     .plain_count = COUNT_OF(((PlainRange[]){__VA_ARGS__}))})

TEST(ids_give_their_bytes) {
    Tokenizer *tokenizer = must_open("{}", NULL);
    assert_int_equal(tokenizer_size(tokenizer), 16);
    assert_str_equal(tokenizer_bytes(tokenizer, SPACE), STR(" "));
    assert_str_equal(tokenizer_bytes(tokenizer, 9), STR("\xEF"));
    assert_str_equal(tokenizer_bytes(tokenizer, 12), STR("a b")); // outside the alphabet
    assert_str_equal(tokenizer_bytes(tokenizer, ORDINARY), STR("<b>"));
    assert_true(tokenizer_is_special(tokenizer, SPECIAL));
    assert_false(tokenizer_is_special(tokenizer, ORDINARY));
    const Token without_token[] = {-1, UNUSED, 16, INT32_MAX};
    for (size_t i = 0; i < COUNT_OF(without_token); i++) {
        assert_int_equal(tokenizer_bytes(tokenizer, without_token[i]).size, 0);
        assert_false(tokenizer_is_special(tokenizer, without_token[i]));
    }
    assert_int_equal(tokenizer_find_added(tokenizer, STR("<s>")), SPECIAL);
    assert_int_equal(tokenizer_find_added(tokenizer, STR("<s")), -1);
    assert_int_equal(tokenizer_find_added(tokenizer, STR("<s>b")), -1);
    assert_int_equal(tokenizer_find_added(tokenizer, STR("")), -1);
    assert_int_equal(tokenizer_eos(tokenizer), -1);
    tokenizer_close(&tokenizer);
    assert_null(tokenizer);
}

TEST(the_config_adds_tokens_and_names_the_eos) {
    Tokenizer *tokenizer =
        must_open("{}", "{'eos_token': {'content': '<é>'}, 'added_tokens_decoder': {"
                        "'13': {'content': '<b>', 'special': true}, '20': {'content': '<é>'}}}");
    assert_int_equal(tokenizer_size(tokenizer), 21);
    assert_int_equal(tokenizer_eos(tokenizer), 20);
    assert_str_equal(tokenizer_bytes(tokenizer, 20), STR("<é>"));
    assert_true(tokenizer_is_special(tokenizer, ORDINARY));
    assert_ids(tokenizer, "a<é><b>", DEFAULTS, A, 20, ORDINARY);
    tokenizer_close(&tokenizer);

    tokenizer = must_open("{}", "{'eos_token': 'ab'}");
    assert_int_equal(tokenizer_eos(tokenizer), AB);
    tokenizer_close(&tokenizer);
}

// BASE's merges lead to "<s>", and ignore_merges would find it whole.
TEST(special_tokens_stay_text_in_plain_ranges) {
    const char *const patches[] = {
        "{}",
        "{'model': {'ignore_merges': true}}",
        "{'normalizer': {'type': 'NFC'}}",
        ADDED("'id': 8, 'content': '<s>', 'special': true, 'normalized': true},"
              "{'id': 13, 'content': '<b>', 'normalized': false"),
        NORMALIZED_TOKENS,
    };
    for (size_t i = 0; i < COUNT_OF(patches); i++) {
        Tokenizer *tokenizer = must_open(patches[i], NULL);
        assert_ids(tokenizer, "<s>", PLAIN({0, 3, false}), OPEN_S, CLOSE);
        assert_ids(tokenizer, "b<s>b", PLAIN({0, 1, false}, {4, 5, false}), B, SPECIAL, B);
        assert_ids(tokenizer, "b<s>b", PLAIN({0, 2, false}), B, OPEN_S, CLOSE, B);
        assert_ids(tokenizer, "b<s>b", PLAIN({3, 5, false}), B, OPEN_S, CLOSE, B);
        assert_ids(tokenizer, "b<s>b", PLAIN({2, 2, false}), B, SPECIAL, B);
        assert_ids(tokenizer, "<b><s><s>", PLAIN({0, 3, true}, {6, 9, true}), ORDINARY, SPECIAL,
                   OPEN_S, CLOSE);
        assert_ids(tokenizer, "\xFF<s><s>", PLAIN({0, 4, false}), REPLACEMENT, OPEN_S, CLOSE,
                   SPECIAL);
        tokenizer_close(&tokenizer);
    }
}

TEST(tags_stay_text_in_plain_ranges_that_do_not_keep_them) {
    Tokenizer *tokenizer = must_open("{}", NULL);
    assert_ids(tokenizer, "<b>", PLAIN({0, 3, true}), ORDINARY);
    assert_ids(tokenizer, "<b>", PLAIN({1, 2, false}), OPEN, B, CLOSE);
    tokenizer_close(&tokenizer);
}

TEST(plain_text_cannot_lengthen_a_special_token) {
    Tokenizer *tokenizer = must_open("{}", NULL);
    assert_ids(tokenizer, "<s>ab", DEFAULTS, LONGER_SPECIAL, B);
    assert_ids(tokenizer, "<s>ab", PLAIN({3, 5, false}), SPECIAL, AB);
    tokenizer_close(&tokenizer);
}

TEST(bad_utf8_is_read_as_replacement_characters) {
    Tokenizer *tokenizer = must_open(PATTERN("\\\\p{L}+"), NULL);
    assert_ids(tokenizer, "ab\xE4\xBD<b>\x80 \xF0", DEFAULTS, AB, REPLACEMENT, ORDINARY,
               REPLACEMENT, SPACE, REPLACEMENT);
    tokenizer_close(&tokenizer);
}

TEST(a_pattern_that_explodes_fails_and_appends_nothing) {
    Tokenizer *tokenizer = must_open(PATTERN("(a|aa)+$"), NULL);
    TokenList tokens = {0};
    assert_ok(tokenizer_encode(tokenizer, STR("b"), DEFAULTS, &tokens, &error));
    assert_ok(tokenizer_encode(tokenizer, STR("a"), DEFAULTS, &tokens, &error));
    const Str text = STR("b<b>aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaab");
    assert_fails(tokenizer_encode(tokenizer, text, DEFAULTS, &tokens, &error), STATUS_INVALID,
                 "split pattern fails");
    assert_int_equal(tokens.count, 2);
    assert_memory_equal(tokens.ids, ((Token[]){B, A}), 2 * sizeof(Token));
    token_list_free(&tokens);
    tokenizer_close(&tokenizer);
}

typedef struct {
    const char *patch, *words;
} Refusal;

static void check_refusals(const Refusal *refusals, size_t count, Status status) {
    for (size_t i = 0; i < count; i++) {
        Tokenizer *tokenizer;
        assert_fails(open_patched(refusals[i].patch, NULL, &tokenizer, &error), status,
                     refusals[i].words);
        assert_null(tokenizer);
    }
}

TEST(what_is_not_implemented_is_refused_by_name) {
    static const Refusal refusals[] = {
        {"{'model': {'type': 'Unigram'}}", "tokenizer.json: the model type \"Unigram\""},
        {"{'model': {'byte_fallback': true}}", "byte_fallback"},
        {"{'model': {'dropout': 0.1}}", "dropout"},
        {"{'model': {'continuing_subword_prefix': '##'}}", "continuing_subword_prefix"},
        {"{'model': {'end_of_word_suffix': '</w>'}}", "end_of_word_suffix"},
        {"{'model': {'unk_token': 'a'}}", "unk_token"},
        {"{'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'NFKC'}]}}", "NFKC"},
        {"{'pre_tokenizer': {'type': 'Metaspace'}}", "Metaspace"},
        {"{'pre_tokenizer': null}", "without ByteLevel"},
        {"{'pre_tokenizer': {'add_prefix_space': true}}", "add_prefix_space"},
        {"{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'ByteLevel'},"
         "{'type': 'Digits'}]}}",
         "after ByteLevel"},
        {SPLIT("'behavior': 'Removed'"), "Removed"},
        {SPLIT("'behavior': 'Isolated', 'invert': true"), "invert"},
        {SPLIT("'behavior': 'Isolated', 'pattern': {'String': ' '}"), "String"},
        {PATTERN("a\\\\h"), "\"\\h\""},
        {PATTERN("\\\\p{Han}"), "\\p{Han}"},
        {PATTERN("[a-z&&b]"), "&&"},
        {PATTERN("[[:alpha:]]"), "[:alpha:]"},
        {PATTERN("(?m:.)"), "(?m"},
        {PATTERN("a{1,3}+"), "}+"},
        {"{'post_processor': {'type': 'BertProcessing'}}", "BertProcessing"},
        {TEMPLATE("[]", "[8]"), "exactly one Sequence"},
        {"{'decoder': {'type': 'WordPiece'}}", "WordPiece"},
        {ADDED("'id': 13, 'content': 'x', 'lstrip': true"), "\"x\": lstrip"},
        {ADDED("'id': 13, 'content': 'x', 'rstrip': true"), "rstrip"},
        {ADDED("'id': 13, 'content': 'x', 'single_word': true"), "single_word"},
    };
    check_refusals(refusals, COUNT_OF(refusals), STATUS_UNSUPPORTED);
}

// Each "e" and its accent shrink by a byte. The vocabulary has no token for them.
TEST(plain_ranges_are_followed_through_nfc) {
    Tokenizer *tokenizer = must_open(NORMALIZED_TOKENS, NULL);
    const char *text = "e\u0301e\u0301e\u0301<b><b><b>";
    assert_ids(tokenizer, text, DEFAULTS, ORDINARY, ORDINARY, ORDINARY);
    assert_ids(tokenizer, text, PLAIN({0, 12, false}), OPEN, B, CLOSE, ORDINARY, ORDINARY);
    assert_ids(tokenizer, text, PLAIN({1, 4, false}, {12, 15, false}, {15, 18, true}), ORDINARY,
               OPEN, B, CLOSE, ORDINARY);
    assert_ids(tokenizer, "<b>\u00e9<b>", PLAIN({3, 5, false}), ORDINARY, ORDINARY);
    tokenizer_close(&tokenizer);
}

TEST(malformed_files_are_refused) {
    static const Refusal refusals[] = {
        {"{'model': 1}", "model.vocab"},
        {"{'model': {'vocab': {'c': -1}}}", "an id in model.vocab"},
        {"{'model': {'vocab': {'c': 2147483647}}}", "an id in model.vocab"},
        {"{'model': {'vocab': {'c': 1}}}", "two tokens have the id 1"},
        {"{'model': {'vocab': {'': 14}}}", "token 14 is empty"},
        {"{'model': {'merges': null}}", "model.merges"},
        {"{'model': {'merges': ['ab']}}", "a pair in model.merges"},
        {"{'model': {'merges': ['a b b']}}", "a pair in model.merges"},
        {"{'model': {'merges': [['a']]}}", "a pair in model.merges"},
        {"{'model': {'merges': [['ab', 1]]}}", "the merge \"ab \""},
        {"{'model': {'merges': ['b a']}}", "the merge \"b a\""},
        {"{'normalizer': 'NFC'}", "the normalizer type"},
        {"{'pre_tokenizer': {'type': 'Sequence'}}", "pretokenizers"},
        {PATTERN("(a"), "split pattern is malformed"},
        {TEMPLATE(X_THEN_TEXT, "null"), "a special token of TemplateProcessing"},
        {TEMPLATE(X_THEN_TEXT, "[14]"), "adds id 14"},
        {"{'added_tokens': 1}", "added_tokens"},
        {ADDED("'content': 'x'"), "an id in added_tokens"},
        {ADDED("'id': 13"), "token 13 is empty"},
        {ADDED("'id': 0, 'content': 'x'"), "two tokens have the id 0"},
        {ADDED("'id': 13, 'content': 'a'"), "tokens 0 and 13 are spelled alike"},
        {ADDED("'id': 13, 'content': 'x'}, {'id': 14, 'content': 'x'"), "13 and 14"},
    };
    check_refusals(refusals, COUNT_OF(refusals), STATUS_INVALID);

    Tokenizer *tokenizer;
    assert_fails(open_patched("{}", "{'added_tokens_decoder': {'1x': {}}}", &tokenizer, &error),
                 STATUS_INVALID, "tokenizer_config.json");
    assert_fails(tokenizer_open("tests/text", &tokenizer, &error), STATUS_NOT_FOUND,
                 "tests/text/tokenizer.json is missing");
}

typedef struct {
    const Tokenizer *tokenizer;
    TokenList tokens;
    Status status;
} Job;

static void *encode_often(void *argument) {
    Job *job = argument;
    const Str text = STR("<|im_start|>We'll meet at the cafe\u0301 at 10,  船で。\n<|im_end|>");
    Error error;
    for (int i = 0; i < 2000 && job->status == STATUS_OK; i++)
        job->status = tokenizer_encode(job->tokenizer, text, DEFAULTS, &job->tokens, &error);
    return NULL;
}

TEST(threads_share_a_tokenizer) {
    Tokenizer *tokenizer;
    assert_ok(tokenizer_open("tests/fixtures/miniature", &tokenizer, &error));
    Job alone = {.tokenizer = tokenizer}, jobs[4];
    pthread_t threads[COUNT_OF(jobs)];
    encode_often(&alone);
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        jobs[i] = (Job){.tokenizer = tokenizer};
        assert_int_equal(pthread_create(&threads[i], NULL, encode_often, &jobs[i]), 0);
    }
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(jobs[i].status, STATUS_OK);
        assert_int_equal(jobs[i].tokens.count, alone.tokens.count);
        assert_memory_equal(jobs[i].tokens.ids, alone.tokens.ids,
                            alone.tokens.count * sizeof(Token));
        token_list_free(&jobs[i].tokens);
    }
    token_list_free(&alone.tokens);
    tokenizer_close(&tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ids_give_their_bytes),
        cmocka_unit_test(the_config_adds_tokens_and_names_the_eos),
        cmocka_unit_test(special_tokens_stay_text_in_plain_ranges),
        cmocka_unit_test(tags_stay_text_in_plain_ranges_that_do_not_keep_them),
        cmocka_unit_test(plain_text_cannot_lengthen_a_special_token),
        cmocka_unit_test(bad_utf8_is_read_as_replacement_characters),
        cmocka_unit_test(a_pattern_that_explodes_fails_and_appends_nothing),
        cmocka_unit_test(what_is_not_implemented_is_refused_by_name),
        cmocka_unit_test(malformed_files_are_refused),
        cmocka_unit_test(plain_ranges_are_followed_through_nfc),
        cmocka_unit_test(threads_share_a_tokenizer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
