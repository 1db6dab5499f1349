// Drafts from a text's own past, and from earlier replies.
#include "engine/base/memory.h"
#include "engine/base/random.h"
#include "engine/base/sizes.h"
#include "engine/cache/suffix_index.h"
#include "tests/unit.h"

enum {
    MOST = 6
};

static SuffixIndex *suffixes;
static uint64_t texts;

static Digest salt_of(int number) {
    return (Digest){{[15] = (uint8_t)number}}; // the hash tables cannot tell these apart
}

static int spell(const char *letters, Token *ids) {
    int length = 0;
    for (; letters[length]; length++)
        ids[length] = (uint8_t)letters[length];
    return length;
}

static void keep(const char *letters, int first, int salt) {
    Token ids[256];
    suffix_index_keep_reply(suffixes, (Prefix){ids, spell(letters, ids), salt_of(salt)}, first);
}

static void assert_draft(const char *letters, int salt, const char *expected, int matched) {
    Token ids[256];
    const int length = spell(letters, ids);
    SuffixText text = {++texts, .salt = salt_of(salt), .sees_replies = salt >= 0};
    suffix_index_add(suffixes, &text, ids, length / 2);
    suffix_index_add(suffixes, &text, ids, length);
    const SuffixDraft draft = suffix_index_draft(suffixes, &text, ids, length, MOST);
    char actual[MOST + 1] = "";
    for (int i = 0; i < draft.count; i++)
        actual[i] = (char)ids[length + i];
    assert_string_equal(actual, expected);
    assert_int_equal(draft.matched, matched);
}

TEST(a_text_drafts_what_followed_its_longest_match_or_else_the_latest) {
    assert_draft("", 0, "", 0);
    assert_draft("abcdefg", 0, "", 0);
    assert_draft("abcdefa", 0, "bcdefa", 1);
    assert_draft("abcdefghijab", 0, "cdefgh", 2);
    assert_draft("ab123456_ab654321_xab", 0, "654321", 2);
    assert_draft("vwxyzab123456_ab654321_vwxyzab", 0, "123456", 7);
    assert_draft("abab", 0, "ababab", 2);
}

TEST(a_reply_serves_only_its_own_salt_and_ends_where_it_ended) {
    keep("secret prompt, and its end: my reply", 28, 1);
    keep("other", 0, 2);
    assert_draft("is my r", 1, "eply", 5);
    assert_draft("the end: ", 1, "my rep", 6);
    assert_draft("sec", 1, "", 0);
    assert_draft("is my r", 2, "", 0);
    assert_draft("is my r", 0, "", 0);
    keep("my reply", 0, -1);
    assert_draft("is my r", -1, "", 0);
    suffix_index_forget_replies(suffixes);
    assert_draft("is my r", 1, "", 0);
}

TEST(no_text_drafts_from_another_that_is_running) {
    assert_draft("abcdefghijklmnopqrstuvwxyz", 0, "", 0);
    assert_draft("ABCDEFGHIJKLMNabcdef", 0, "", 0);
}

// A token tells its salt but for the three that every text shares, which make matches abound.
TEST(as_the_ring_goes_round_drafts_stay_within_their_salt) {
    Random random = {1};
    int drafted = 0;
    for (int kept = 0; kept < 3 * SUFFIX_REPLY_TOKENS;) {
        const int salt = random_below(&random, 4), length = 2 + random_below(&random, 200);
        Token ids[256];
        for (int i = 0; i < length; i++)
            ids[i] = random_below(&random, 4) > 0 ? random_below(&random, 3) : 10 + salt;
        const SuffixText text = {++texts, .salt = salt_of(salt), .sees_replies = true};
        const SuffixDraft draft = suffix_index_draft(suffixes, &text, ids, length, 32);
        for (int i = length; i < length + draft.count; i++)
            assert_true((ids[i] >= 0 && ids[i] < 3) || ids[i] == 10 + salt);
        drafted += draft.count;
        suffix_index_keep_reply(suffixes, (Prefix){ids, length, text.salt}, 0);
        kept += length;
    }
    assert_true(drafted > 10000);
}

TEST(nearly_all_of_a_very_long_text_is_found) {
    enum {
        LENGTH = 1 << 20,
        TRIES = 1000
    };
    Random random = {2};
    Token *ids = mem_alloc(LENGTH + 12 + MOST, sizeof *ids);
    for (int i = 0; i < LENGTH; i++)
        ids[i] = random_below(&random, 50000);
    SuffixText text = {++texts, .indexed = 0};
    suffix_index_add(suffixes, &text, ids, LENGTH);
    int found = 0;
    for (int i = 0; i < TRIES; i++) {
        const Token *source = ids + random_below(&random, LENGTH - 32);
        memcpy(ids + LENGTH, source, 12 * sizeof *ids);
        found += suffix_index_draft(suffixes, &text, ids, LENGTH + 12, MOST).count == MOST &&
                 memcmp(ids + LENGTH + 12, source + 12, MOST * sizeof *ids) == 0;
    }
    assert_true(found > 0.9 * TRIES);
    free(ids);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_text_drafts_what_followed_its_longest_match_or_else_the_latest),
        cmocka_unit_test(a_reply_serves_only_its_own_salt_and_ends_where_it_ended),
        cmocka_unit_test(no_text_drafts_from_another_that_is_running),
        cmocka_unit_test(as_the_ring_goes_round_drafts_stay_within_their_salt),
        cmocka_unit_test(nearly_all_of_a_very_long_text_is_found),
    };
    suffixes = suffix_index_create();
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    free(suffixes);
    return failures;
}
