#include "engine/base/sizes.h"
#include "engine/base/utf8.h"
#include "engine/text/reply/reply_text.h"
#include "tests/unit.h"

// The result must not depend on where tokens end, so this tries every size of piece.
static void assert_reply(Str bytes, const Str *stops, size_t stop_count, bool keep_stop, Str text,
                         Str stop) {
    for (size_t piece = 1; piece <= bytes.size; piece++) {
        ReplyText reply = reply_text_create(stops, stop_count, keep_stop);
        Buffer whole = {0};
        ReleasedText release = {.stop = STR("")};
        for (size_t at = 0; at < bytes.size && release.stop.size == 0; at += piece) {
            const size_t end = MIN(at + piece, bytes.size);
            release = reply_text_add(&reply, str_slice(bytes, at, end), true, end == bytes.size);
            assert_true(utf8_is_valid(release.text));
            buffer_append(&whole, release.text);
        }
        assert_str_equal(buffer_str(&whole), text);
        assert_str_equal(release.stop, stop);
        buffer_free(&whole);
        reply_text_free(&reply);
    }
}

TEST(characters_come_whole) {
    assert_reply(STR("a🦊你b"), NULL, 0, false, STR("a🦊你b"), STR(""));
    assert_reply(STR("a\xFFz\xF0\x9F"), NULL, 0, false, STR("a\uFFFDz\uFFFD"), STR(""));
}

TEST(the_stop_string_that_ends_first_cuts_the_text) {
    const Str stops[] = {STR("aab"), STR("🦊!"), STR("xaaabz")};
    assert_reply(STR("xaaabz"), stops, 3, false, STR("xa"), STR("aab"));
    assert_reply(STR("xaaabz"), stops, 3, true, STR("xaaab"), STR("aab"));
    assert_reply(STR("🦊🦊!?"), stops, 3, false, STR("🦊"), STR("🦊!"));
    assert_reply(STR("ab xaa"), stops, 3, false, STR("ab xaa"), STR(""));
}

TEST(only_what_may_be_a_stop_string_is_held_back) {
    ReplyText reply = reply_text_create(&STR("END"), 1, false);
    assert_str_equal(reply_text_add(&reply, STR("an EN"), true, false).text, STR("an "));
    assert_str_equal(reply_text_add(&reply, STR("E"), true, false).text, STR("EN"));
    assert_int_equal(reply_text_add(&reply, STR("ND"), false, false).stop.size, 0);
    const ReleasedText last = reply_text_add(&reply, STR("END"), true, false);
    assert_str_equal(last.text, STR("END"));
    assert_str_equal(last.stop, STR("END"));
    reply_text_free(&reply);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(characters_come_whole),
        cmocka_unit_test(the_stop_string_that_ends_first_cuts_the_text),
        cmocka_unit_test(only_what_may_be_a_stop_string_is_held_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
