// Each letter is a token.
#include <string.h>

#include "engine/generate/ngram.h"
#include "tests/unit.h"

static void assert_drafts(const char *letters, int shortest, int longest, const char *expected) {
    const int length = (int)strlen(letters);
    Token text[64] = {0};
    for (int i = 0; i < length; i++)
        text[i] = (unsigned char)letters[i];
    char drafts[4] = {0};
    for (int i = ngram_draft(text, length, shortest, longest, 3); i-- > 0;)
        drafts[i] = (char)text[length + i];
    assert_string_equal(drafts, expected);
}

TEST(the_longest_match_wins_and_then_the_latest) {
    assert_drafts("abc123 xbc456 abc", 2, 8, "123");
    assert_drafts("abc123 xbc456 abc", 2, 2, "456");
    assert_drafts("abc123-abc456+abc", 3, 8, "456");
}

TEST(a_short_match_gives_nothing) {
    assert_drafts("xbc456 abc", 3, 8, "");
    assert_drafts("a", 1, 8, "");
}

TEST(a_loop_runs_on) {
    assert_drafts("aa", 1, 8, "aaa");
    assert_drafts("-abab", 2, 8, "aba");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_longest_match_wins_and_then_the_latest),
        cmocka_unit_test(a_short_match_gives_nothing),
        cmocka_unit_test(a_loop_runs_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
